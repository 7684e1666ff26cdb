"""Numba kernels that traverse a `WallTree`, whose arrays are their first three arguments."""

import math

from robonav_adv.arrays import FloatArray, IndexArray
from robonav_adv.simulation.jit import compile_kernel
from robonav_adv.simulation.maps.wall_tree import DIRECTION_X, DIRECTION_Y, LENGTH, OFFSET, X1, Y1

ROUNDING_MARGIN = 1 + 1e-9


@compile_kernel
def find_nearest_walls(
    boxes: FloatArray,
    leaf_starts: IndexArray,
    walls: FloatArray,
    points: FloatArray,
    stack: IndexArray,
    results: FloatArray,
) -> None:
    """Write each point's distance to the nearest wall, and its arc length, to (2, n) `results`."""
    leaf_count = len(leaf_starts) - 1
    for row in range(len(points)):
        x, y = points[row, 0], points[row, 1]
        min_distance, arc_length = math.inf, 0.0
        stack[0], stack_size = 1, 1
        while stack_size:
            stack_size -= 1
            node = stack[stack_size]
            if compute_squared_distance(boxes, node, x, y) > min_distance**2 * ROUNDING_MARGIN:
                continue
            if node < leaf_count:
                left = compute_squared_distance(boxes, 2 * node, x, y)
                nearer = 2 * node + (compute_squared_distance(boxes, 2 * node + 1, x, y) < left)
                stack[stack_size], stack[stack_size + 1] = nearer ^ 1, nearer
                stack_size += 2
                continue
            for wall in range(leaf_starts[node - leaf_count], leaf_starts[node - leaf_count + 1]):
                dx, dy = x - walls[wall, X1], y - walls[wall, Y1]
                cos, sin = walls[wall, DIRECTION_X], walls[wall, DIRECTION_Y]
                projection = min(max(dx * cos + dy * sin, 0.0), walls[wall, LENGTH])
                dx, dy = dx - projection * cos, dy - projection * sin
                distance, offset = math.sqrt(dx * dx + dy * dy), walls[wall, OFFSET] + projection
                # A tie selects the first wall of the room, whatever the tree's order.
                if (distance < min_distance) | ((distance == min_distance) & (offset < arc_length)):
                    min_distance, arc_length = distance, offset
        # A point that is not finite has no clearance.
        results[0, row] = min_distance if min_distance < math.inf else 0.0
        results[1, row] = arc_length


@compile_kernel
def compute_squared_distance(boxes: FloatArray, node: int, x: float, y: float) -> float:
    """Return the squared distance from a point to the bounding box of `node`."""
    dx = max(boxes[node, 0] - x, max(x - boxes[node, 2], 0.0))
    dy = max(boxes[node, 1] - y, max(y - boxes[node, 3], 0.0))
    return float(dx * dx + dy * dy)
