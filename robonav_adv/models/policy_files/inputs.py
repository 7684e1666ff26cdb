"""The network inputs that the terms of a policy file define, and their range gradients."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from robonav_adv.arrays import BoolArray, FloatArray, Frames, IndexArray
from robonav_adv.errors import InputError
from robonav_adv.models.network import Tensors
from robonav_adv.models.policy_files.schema import InputTerm, PolicyFile
from robonav_adv.robot.angles import wrap_angles
from robonav_adv.robot.spaces import Observation, PolicyState

HISTORY, PREVIOUS_ACTION = "<history>", "<previous_action>"
"""Keys of the state, besides the names of the recurrent inputs."""
GOAL_SOURCES: dict[str, Callable[[FloatArray, FloatArray], FloatArray]] = {
    "goal_distance": np.hypot,
    "goal_x": lambda x, y: x,
    "goal_y": lambda x, y: y,
    "goal_angle": lambda x, y: wrap_angles(np.arctan2(y, x)),
    "goal_angle_cos": lambda x, y: np.cos(np.arctan2(y, x)),
    "goal_angle_sin": lambda x, y: np.sin(np.arctan2(y, x)),
}
CLIP_TOLERANCE = 1e-3
"""Metres beyond a clip bound that still have a gradient: `max_range * scale` may round above 1."""


def get_term_size(term: InputTerm, sensor_count: int, output_size: int) -> int:
    """Return the number of values of `term`. `output_size` is that of `previous_action`."""
    if term.source == "ranges":
        return term.history * (len(term.beams) if term.beams else sensor_count)
    sizes = {"velocity": 2, "previous_action": output_size}
    return sizes.get(term.source, 1) if term.index is None else 1


class RangeBlock:
    """The columns of the input `name` that the `ranges` term `term` fills, from `start`."""

    def __init__(self, name: str, term: InputTerm, start: int, sensor_count: int) -> None:
        self.name, self.term = name, term
        self.beams: IndexArray | slice = np.array(term.beams) - 1 if term.beams else slice(None)
        """Selects the term's readings from a frame."""
        width = len(term.beams) if term.beams else sensor_count
        self.frame_columns = [
            slice(start + index, start + term.history * width, term.history)
            if term.channels_last
            else slice(start + index * width, start + (index + 1) * width)
            for index in range(term.history)
        ]
        """The columns of each frame, oldest first."""
        self._has_unique_beams = len(set(term.beams or ())) == len(term.beams or ())
        # NumPy converts a Python float on every call, which takes as long as the operation.
        self._scale, self._offset = np.array(term.scale, "f"), np.array(term.offset, "f")
        self._bounds = [np.array(bound, "f") for bound in term.clip or ()]
        self._lower_range, self._upper_range = -np.inf, np.inf
        if term.clip and term.scale:
            lower, upper = sorted((bound - term.offset) / term.scale for bound in term.clip)
            self._lower_range, self._upper_range = lower - CLIP_TOLERANCE, upper + CLIP_TOLERANCE

    def encode_frames(self, ranges: Frames, out: Frames) -> None:
        """Write the term's values for (batch, sensors) `ranges` to (batch, beams) `out`."""
        values = (ranges[:, self.beams] if self.term.beams else ranges) * self._scale
        if self.term.offset:
            values += self._offset
        if self._bounds:
            np.minimum(np.maximum(values, self._bounds[0], out=values), self._bounds[1], out=out)
        else:
            out[...] = values

    def compute_slopes(self, ranges: Frames, margin: float) -> Frames:
        """Return the derivative of `encode_frames`; 0 from `margin` metres beyond a clip bound."""
        if self._upper_range == np.inf:
            return self._scale
        readings = ranges[:, self.beams] if self.term.beams else ranges
        is_unclipped = readings <= self._upper_range + margin
        if self._lower_range > margin:
            is_unclipped &= readings >= self._lower_range - margin
        return is_unclipped.astype(np.float32) * self._scale

    def scatter_gradient(self, gradient: Frames, sensor_count: int) -> Frames:
        """Convert a (..., beams) `gradient` to (..., sensor_count)."""
        if isinstance(self.beams, slice):
            return gradient
        result = np.zeros((*gradient.shape[:-1], sensor_count), np.float32)
        if self._has_unique_beams:
            result[..., self.beams] = gradient
        else:
            np.add.at(result.T, self.beams, gradient.T)
        return result


class FixedInputs(NamedTuple):
    """The part of the network inputs that does not depend on the newest frame."""

    tensors: Tensors
    """Every input. The columns that depend on the newest frame are undefined."""
    is_missing: BoolArray | None
    """(batch, history - 1, sensors) True where the newest frame repeats; None if it does not."""

    def select_rows(self, rows: IndexArray) -> "FixedInputs":
        tensors = {name: array[rows] for name, array in self.tensors.items()}
        return FixedInputs(tensors, None if self.is_missing is None else self.is_missing[rows])


@dataclass(frozen=True)
class _ValueBlock:
    name: str
    term: InputTerm
    columns: slice


class InputEncoder:
    """Computes the inputs of `config`. An attack repeats only `insert_ranges` in each iteration."""

    def __init__(self, config: PolicyFile, sensor_count: int, output_size: int) -> None:
        self._state_names, self._sensor_count = tuple(config.state), sensor_count
        self.range_blocks: list[RangeBlock] = []
        self._value_blocks: list[_ValueBlock] = []
        self.input_sizes: dict[str, int] = {}
        for name, terms in config.inputs.items():
            end = 0
            for term in terms:
                start, end = end, end + get_term_size(term, sensor_count, output_size)
                if term.source == "ranges":
                    self.range_blocks.append(RangeBlock(name, term, start, sensor_count))
                else:
                    self._value_blocks.append(_ValueBlock(name, term, slice(start, end)))
            self.input_sizes[name] = end
        self.range_inputs = tuple(dict.fromkeys(block.name for block in self.range_blocks))
        """The names of the inputs that have a `ranges` term."""

    def build_fixed_inputs(self, observation: Observation, state: PolicyState) -> FixedInputs:
        """Encode the goal, the velocity, the previous frames and the rest of `state`."""
        batch_size = len(observation.ranges)
        tensors = {name: np.asarray(state[name], np.float32) for name in self._state_names}
        for name, size in self.input_sizes.items():
            tensors[name] = np.zeros((batch_size, size), np.float32)
        for block in self._value_blocks:
            values = _read_source(block, observation, state)
            values = values * block.term.scale + block.term.offset
            if clip := block.term.clip:
                values = np.minimum(np.maximum(values, clip[0]), clip[1])
            tensors[block.name][:, block.columns] = values
        if HISTORY not in state:
            return FixedInputs(tensors, None)
        history = np.asarray(state[HISTORY], np.float32)
        for range_block in self.range_blocks:
            for index, columns in _iterate_previous_frames(range_block):
                range_block.encode_frames(history[:, index], tensors[range_block.name][:, columns])
        is_missing = np.isnan(history)
        return FixedInputs(tensors, is_missing if is_missing.any() else None)

    def insert_ranges(self, fixed: FixedInputs, ranges: Frames) -> Tensors:
        """Return the complete inputs for the newest frames `ranges`. `fixed` is not modified."""
        inputs = dict(fixed.tensors)
        for name in self.range_inputs:
            inputs[name] = inputs[name].copy()
        for block in self.range_blocks:
            tensor = inputs[block.name]
            block.encode_frames(ranges, values := tensor[:, block.frame_columns[-1]])
            if fixed.is_missing is not None:
                for index, columns in _iterate_previous_frames(block):
                    is_missing = fixed.is_missing[:, index][:, block.beams]
                    np.copyto(tensor[:, columns], values, where=is_missing)
        return inputs

    def compute_range_gradient(
        self, fixed: FixedInputs, slopes: list[Frames], gradients: Tensors
    ) -> Frames:
        """Map the `gradients` of the inputs to the (..., batch, sensors) gradient of the frames.

        `slopes` has the result of `compute_slopes` for each of `range_blocks`.
        """
        results = []
        for block, slope in zip(self.range_blocks, slopes, strict=True):
            tensor = gradients[block.name]
            gradient = tensor[..., block.frame_columns[-1]]
            if fixed.is_missing is not None:
                for index, columns in _iterate_previous_frames(block):
                    is_missing = fixed.is_missing[:, index][:, block.beams]
                    gradient = gradient + tensor[..., columns] * is_missing
            results.append(block.scatter_gradient(gradient * slope, self._sensor_count))
        return sum(results[1:], results[0])


def _iterate_previous_frames(block: RangeBlock) -> Iterator[tuple[int, slice]]:
    """Yield the negative index into the history, and the columns, of all but the newest frame."""
    return enumerate(block.frame_columns[:-1], 1 - block.term.history)


def _read_source(block: _ValueBlock, observation: Observation, state: PolicyState) -> FloatArray:
    source, index = block.term.source, block.term.index
    if source == "constant":
        return np.array([block.term.value])
    if source == "previous_action":
        values = state[PREVIOUS_ACTION]
    else:
        field = "velocity" if source == "velocity" else "goal"
        if (values := getattr(observation, field)) is None:
            raise InputError(
                f"inputs.{block.name} has the source {source}, but `{field}` is None; expected a "
                f"{field} for each frame"
            )
    if source in GOAL_SOURCES:
        return GOAL_SOURCES[source](values[:, :1], values[:, 1:])
    return np.asarray(values if index is None else values[:, index : index + 1], float)
