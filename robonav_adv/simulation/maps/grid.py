"""The edges of a graph whose nodes are the cells of a grid."""

import math
from collections.abc import Sequence

import numpy as np

from robonav_adv.arrays import FloatArray, IndexArray


def list_grid_edges(
    indices: IndexArray, offsets: Sequence[tuple[int, int]]
) -> tuple[IndexArray, IndexArray, FloatArray]:
    """Return each edge's first node, its second node, and its length in cells.

    Args:
        indices: (rows, columns) the node of each cell, or -1 for a cell without one.
        offsets: The (row, column) steps from a cell to the neighbors that it is connected to.
    """
    margin = int(np.abs(offsets).max())
    padded, edges = np.pad(indices, margin, constant_values=-1), []
    for row, column in offsets:
        neighbors = np.roll(padded, (-row, -column), (0, 1))[margin:-margin, margin:-margin]
        is_edge = (indices >= 0) & (neighbors >= 0)
        lengths = np.full(is_edge.sum(), math.hypot(row, column))
        edges.append((indices[is_edge], neighbors[is_edge], lengths))
    first, second, lengths = map(np.concatenate, zip(*edges, strict=True))
    return first, second, lengths
