"""The spatial index of a room: a bounding volume hierarchy over its walls."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from robonav_adv.arrays import FloatArray, IndexArray

MAX_LEAF_SIZE = 16
STACK_SIZE = 32
"""Exceeds the depth of any tree, and so the pending nodes of a depth-first traversal."""
X1, Y1, X2, Y2, DIRECTION_X, DIRECTION_Y, LENGTH, OFFSET = range(8)
"""The columns of `WallTree.walls`."""


class WallTree(NamedTuple):
    """A complete binary tree. Node 1 is the root, and node n has the children 2n and 2n + 1."""

    boxes: FloatArray
    """(2 * leaves, 4) each node's minimum x and y, and maximum x and y."""
    leaf_starts: IndexArray
    """(leaves + 1,) the first row in `walls` of each leaf."""
    walls: FloatArray
    """(walls, 8) in leaf order."""


def build_wall_tree(walls: FloatArray) -> WallTree:
    """Split `walls` recursively at the median of the longer axis."""
    walls, starts = walls.copy(), np.array([0, len(walls)])
    while np.diff(starts).max() > MAX_LEAF_SIZE:
        for start, stop in pairwise(starts):
            centers = walls[start:stop, X1:X2] + walls[start:stop, X2:DIRECTION_X]
            order = centers[:, np.ptp(centers, axis=0).argmax()].argsort(kind="stable")
            walls[start:stop] = walls[start:stop][order]
        starts = np.sort(np.concatenate([starts, (starts[:-1] + starts[1:]) // 2]))
    ends, leaf_count = walls[:, :DIRECTION_X].reshape(-1, 2, 2), len(starts) - 1
    boxes = np.zeros((2 * leaf_count, 4))
    for level in range(leaf_count.bit_length()):
        node_starts, nodes = starts[: -1 : leaf_count >> level], slice(2**level, 2 ** (level + 1))
        boxes[nodes, :2] = np.minimum.reduceat(ends.min(axis=1), node_starts)
        boxes[nodes, 2:] = np.maximum.reduceat(ends.max(axis=1), node_starts)
    return WallTree(boxes, starts, walls)
