"""The Numba kernels of `RayCaster`: each wall in range updates a depth buffer of all rays."""

import math
from typing import Any

import numpy as np

from robonav_adv.arrays import BoolArray, FloatArray, Frames, IndexArray
from robonav_adv.simulation.jit import compile_kernel, multiply_add
from robonav_adv.simulation.maps.wall_queries import compute_squared_distance
from robonav_adv.simulation.maps.wall_tree import LENGTH, OFFSET, X1, X2, Y1, Y2

BIN_COUNT = 4096
"""The resolution of `find_direction_bin`, a power of two."""
COLLINEAR_TOLERANCE = 1e-6
"""A wall is parallel to a ray within this many metres or radians, which float32 cannot resolve."""
ZERO, ONE, TINY = np.float32(0), np.float32(1), np.float32(1e-9)
MIN_INVERSE_DISTANCE = np.float32(1e-6)


@compile_kernel
def find_direction_bin(x: float, y: float) -> int:
    """Return an index in [0, BIN_COUNT) that grows with the angle of (x, y), without `atan2`."""
    fraction = x / (abs(x) + abs(y) + 1e-300)
    return int((1 - fraction if y >= 0 else 3 + fraction) * (BIN_COUNT / 4)) & (BIN_COUNT - 1)


@compile_kernel
def compute_side(x: Any, y: Any, rays: Frames, ray: Any) -> Any:
    """Return the metres from a ray's line to the point on its left."""
    return multiply_add(y, rays[1, ray], x * rays[0, ray]) + rays[2, ray]


@compile_kernel
def cast_rays(
    boxes: FloatArray,
    leaf_starts: IndexArray,
    walls: FloatArray,
    rays: Frames,
    sensor_indices: IndexArray,
    bin_starts: IndexArray,
    geometry: tuple[float, float, float, float],
    echo_model: tuple[Any, Any, Any, Any],
    is_rough: BoolArray,
    poses: FloatArray,
    patch_offsets: IndexArray,
    stack: IndexArray,
    depths: Frames,
    wall_indices: Any,
    local_walls: Frames,
    ranges: Frames,
) -> None:
    """Write the metres to each sensor's nearest echo to `ranges`, which must be zero.

    `RayCaster` defines the arguments. Those from `stack` to `local_walls` are scratch memory.
    A depth is an inverse distance in 1/m, and 0 without a hit.
    """
    center_x, center_y, spread, max_distance = geometry
    half_spacing, min_cosine, max_diffuse_range, patches_per_metre = echo_model
    leaf_count, ray_count = len(leaf_starts) - 1, len(depths)
    for row in range(len(poses)):
        cos, sin = math.cos(poses[row, 2]), math.sin(poses[row, 2])
        x = poses[row, 0] + cos * center_x - sin * center_y
        y = poses[row, 1] + sin * center_x + cos * center_y
        for ray in range(ray_count):
            depths[ray] = ZERO
        stack[0], stack_size, wall_count = 1, 1, 0
        while stack_size:
            stack_size -= 1
            node = stack[stack_size]
            if compute_squared_distance(boxes, node, x, y) > max_distance * max_distance:
                continue
            if node < leaf_count:
                stack[stack_size], stack[stack_size + 1] = 2 * node + 1, 2 * node
                stack_size += 2
                continue
            for wall in range(leaf_starts[node - leaf_count], leaf_starts[node - leaf_count + 1]):
                x1, y1 = walls[wall, X1] - x, walls[wall, Y1] - y
                x2, y2 = walls[wall, X2] - x, walls[wall, Y2] - y
                # A height is the distance to the wall's line, times the wall's length.
                length, center_height = walls[wall, LENGTH], x2 * y1 - x1 * y2
                squared_1, squared_2 = x1 * x1 + y1 * y1, x2 * x2 + y2 * y2
                max_squared = max(squared_1, squared_2)
                if center_height < -spread * length - COLLINEAR_TOLERANCE * max_squared:
                    continue
                x1, y1 = cos * x1 + sin * y1, cos * y1 - sin * x1
                x2, y2 = cos * x2 + sin * y2, cos * y2 - sin * x2
                start, stop, min_height = 0, ray_count, COLLINEAR_TOLERANCE * length
                min_depth, max_depth = 0.0, math.inf
                if not spread:
                    # Only the rays between the wall's ends can hit it.
                    first_bin = (find_direction_bin(x2, y2) - 1) & (BIN_COUNT - 1)
                    bin_count = (find_direction_bin(x1, y1) + 2 - first_bin) & (BIN_COUNT - 1)
                    start, stop = bin_starts[first_bin], bin_starts[first_bin + bin_count]
                    if start == stop:
                        continue
                    min_height = -math.inf
                    if bin_count < BIN_COUNT // 256 and abs(center_height) < 1e-3 * length:
                        # The intersection with a nearly parallel wall is ill-conditioned.
                        min_depth = 1 / math.sqrt(max_squared)
                        max_depth = 1 / math.sqrt(min(squared_1, squared_2))
                start_x, start_y, end_x, end_y = (
                    np.float32(x1),
                    np.float32(y1),
                    np.float32(x2),
                    np.float32(y2),
                )
                local_walls[wall_count, 0], local_walls[wall_count, 1] = start_x, start_y
                local_walls[wall_count, 2], local_walls[wall_count, 3] = end_x, end_y
                local_walls[wall_count, 4] = length
                local_walls[wall_count, 5] = walls[wall, OFFSET]
                while start < stop:
                    if start >= ray_count:
                        start, stop = start - ray_count, stop - ray_count
                    # Unsigned indices need no wraparound check, which would prevent SIMD.
                    for index in range(np.uint64(start), np.uint64(min(stop, ray_count))):
                        # A ray hits the free side of a wall that starts on its left and ends on
                        # its right. Adjacent walls share the rounded vertex, so no ray leaks.
                        start_side = compute_side(start_x, start_y, rays, index)
                        end_side = compute_side(end_x, end_y, rays, index)
                        height = (end_y - start_y) * rays[3, index]
                        height = multiply_add(start_x - end_x, rays[4, index], height)
                        height += np.float32(center_height)
                        depth = (start_side - end_side) / max(height, TINY)
                        depth = min(max(depth, np.float32(min_depth)), np.float32(max_depth))
                        is_hit = (start_side >= 0) & (end_side <= 0) & (depth > depths[index])
                        is_hit &= height >= np.float32(min_height)
                        depths[index] = depth if is_hit else depths[index]
                        wall_indices[index] = (
                            np.uint32(wall_count) if is_hit else wall_indices[index]
                        )
                    start = ray_count if stop > ray_count else stop
                wall_count += 1
        for ray in range(ray_count):
            depth = depths[ray]
            if len(is_rough) and depth:
                hit = wall_indices[ray]
                start_side = compute_side(local_walls[hit, 0], local_walls[hit, 1], rays, ray)
                end_side = compute_side(local_walls[hit, 2], local_walls[hit, 3], rays, ray)
                hit_length, projected_length = local_walls[hit, 4], start_side - end_side
                offset = min(start_side / max(projected_length, TINY), ONE) * hit_length
                patch = int((local_walls[hit, 5] + offset) * patches_per_metre) + patch_offsets[row]
                # A corner between two rays is assigned to the nearer ray.
                is_diffuse = min(offset, hit_length - offset) * depth < half_spacing
                is_diffuse |= is_rough[np.uint64(patch & (len(is_rough) - 1))]
                is_diffuse &= depth * max_diffuse_range > ONE
                depth *= np.float32(is_diffuse | (projected_length >= min_cosine * hit_length))
            sensor = sensor_indices[ray]
            ranges[row, sensor] = max(ranges[row, sensor], depth)
        for sensor_index in range(ranges.shape[1]):
            ranges[row, sensor_index] = ONE / max(ranges[row, sensor_index], MIN_INVERSE_DISTANCE)
