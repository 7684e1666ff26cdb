"""The search tree: stored states of the closed loop, and the frames that lead to them."""

from typing import NamedTuple

import numpy as np

from robonav_adv.arrays import FloatArray, Frames, IndexArray
from robonav_adv.attacks.crash.branching import LoopState, map_arrays
from robonav_adv.attacks.crash.steering import Strategies
from robonav_adv.simulation.environment import FRAMES_PER_EPISODE

NO_PARENT = -1


class Nodes(NamedTuple):
    """Each node ends a segment: a few steps under one strategy, from the state of its parent."""

    state: LoopState
    strategies: Strategies
    parents: IndexArray
    roots: IndexArray
    """The row of the episode in the initial state."""
    frames: Frames
    """(nodes, segment length, sensors) attacked readings. A last segment may use fewer rows."""
    min_clearances: FloatArray
    """The smallest clearance in the segment, in metres."""


class SearchTree:
    """An append-only table of `Nodes`, whose first rows are the roots."""

    def __init__(self, roots: Nodes) -> None:
        self.nodes, self.size = roots, len(roots.parents)

    def add_nodes(self, nodes: Nodes) -> IndexArray:
        """Append `nodes`, and return their indices."""
        start, self.size = self.size, self.size + len(nodes.parents)
        if self.size > len(self.nodes.parents):
            self.nodes = map_arrays(lambda array: _grow_array(array, 2 * self.size), self.nodes)
        rows = slice(start, self.size)
        map_arrays(lambda table, values: table.__setitem__(rows, values), self.nodes, nodes)
        return np.arange(start, self.size)

    def list_path(self, node: int) -> IndexArray:
        """Return the nodes from the root to `node`."""
        path = [node]
        while (node := self.nodes.parents[node]) != NO_PARENT:
            path.append(node)
        return np.array(path[::-1])

    def collect_frames(self, node: int) -> Frames:
        """Return the (steps, sensors) attacked frames from the start of the episode to `node`."""
        frames = self.nodes.frames[self.list_path(node)[1:]]
        step_count = self.nodes.state.environment.frame_numbers[node] % FRAMES_PER_EPISODE
        return frames.reshape(-1, frames.shape[-1])[:step_count]


def _grow_array(array: np.ndarray, row_count: int) -> np.ndarray:
    grown = np.zeros((row_count, *array.shape[1:]), array.dtype)
    grown[: len(array)] = array
    return grown
