"""The pipeline step of `evaluate`, `simulate` and the nodes: attack, filter, policy, shield."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from robonav_adv.arrays import BoolArray, FloatArray, Frames, IndexArray, Scores
from robonav_adv.models.policy import Policy
from robonav_adv.robot.filters import MedianFilter
from robonav_adv.robot.spaces import Observation, ObservationSpace, PolicyState
from robonav_adv.simulation.shield import Shield, ShieldState


class AttackedFrames(NamedTuple):
    """Readings in metres before and after the filter, in the shape of the clean frames."""

    attacked: Frames
    filtered: Frames


Perturbation = Callable[[Observation, IndexArray], Frames | AttackedFrames]
"""Maps clean observations and their frame numbers to attacked frames of the same shape.

An attacker with lookahead also determines the filter's output, and returns `AttackedFrames`.
"""


def find_missing_inputs(space: ObservationSpace, observation: Observation) -> BoolArray:
    """Return the mask of the rows whose goal or velocity is NaN, if `space` includes it."""
    is_missing = np.zeros(observation.ranges.shape[:-1], bool)
    inputs = (space.uses_goal, observation.goal), (space.uses_velocity, observation.velocity)
    for is_used, values in inputs:
        if is_used and values is not None:
            is_missing |= np.isnan(values).any(axis=-1)
    return is_missing


class PipelineStep:
    """Processes consecutive frames, and stores the state of the filter, policy and shield.

    Observations have the leading axes (steps,) for one robot, or (steps, robots). The nodes
    run `attack_frames` and `run_policy` in separate processes.
    """

    def __init__(
        self,
        policy: Policy,
        filter_window: int = 1,
        perturbation: Perturbation | None = None,
        shield: Shield | None = None,
    ) -> None:
        self._policy, self._perturbation = policy, perturbation
        self._filter = MedianFilter(filter_window)
        self._policy_state: PolicyState | None = None
        self._shield = shield
        self._shield_state: ShieldState | None = None

    def process_frames(
        self, clean: Observation, frame_numbers: IndexArray
    ) -> tuple[Frames, Scores]:
        """Run up to the policy. Return the attacked frames before the filter, and its outputs."""
        attacked, filtered = self.attack_frames(clean, frame_numbers)
        return attacked, self.run_policy(clean._replace(ranges=filtered))

    def attack_frames(self, clean: Observation, frame_numbers: IndexArray) -> AttackedFrames:
        """Perturb and filter `clean`. `frame_numbers` has one entry for each frame."""
        frames = self._perturbation(clean, frame_numbers) if self._perturbation else clean.ranges
        if isinstance(frames, AttackedFrames):
            self._filter.add_frames(frames.attacked)
            return frames
        return AttackedFrames(frames, self._filter.filter_frames(frames))

    def run_policy(self, filtered: Observation) -> Scores:
        """Return the (steps * robots, output_count) outputs of the policy for `filtered`.

        A frame without a goal or a velocity that the policy needs leaves its state unchanged.
        """
        if not self.get_policy_state(filtered):
            return self._policy.compute_outputs(filtered.flatten_rows(), {})[0]
        outputs, is_missing = [], find_missing_inputs(self._policy.observation_space, filtered)
        for index in range(len(filtered.ranges)):
            step = filtered.select_rows(slice(index, index + 1))
            state = self.get_policy_state(step)
            step_outputs, self._policy_state = self._policy.compute_outputs(
                step.flatten_rows(), state
            )
            if is_missing[index].any():
                mask = is_missing[index].ravel()
                self._policy_state = {
                    name: np.where(mask, state[name].T, array.T).T
                    for name, array in self._policy_state.items()
                }
            outputs.append(step_outputs)
        return np.concatenate(outputs)

    def record_policy_states(self, filtered: Observation) -> PolicyState:
        """Run the policy on the steps of one robot. Return its (steps, ...) state before each."""
        if not (names := list(self.get_policy_state(filtered))):
            return {}
        states = []
        for index in range(len(filtered.ranges)):
            step = filtered.select_rows(slice(index, index + 1))
            states.append(self.get_policy_state(step))
            self.run_policy(step)
        return {name: np.concatenate([state[name] for state in states]) for name in names}

    def compute_commands(self, attacked: Frames, outputs: Scores) -> tuple[FloatArray, BoolArray]:
        """Return one step's (robots, 2) commands, and the mask of those that the shield changed.

        The shield reads the (robots, sensors) `attacked` frames, because filtered ones are late.
        """
        commands = self._policy.action_space.to_velocity(outputs)
        if self._shield is None:
            return commands, np.zeros(len(commands), bool)
        state = self._shield_state or self._shield.create_state(len(commands))
        safe_commands, self._shield_state = self._shield.filter_commands(state, attacked, commands)
        return safe_commands, (safe_commands != commands).any(axis=1)

    def get_policy_state(self, observation: Observation) -> PolicyState:
        """Return the state in which the policy will receive the first step of `observation`."""
        starts = observation.episode_start
        if self._policy_state is None or (starts is not None and starts[0].any()):
            shape = observation.ranges.shape
            self._policy_state = self._policy.create_state(shape[1] if len(shape) == 3 else 1)
        return self._policy_state

    def select_robots(self, mask: BoolArray) -> None:
        """Drop the state of the robots outside the (robots,) `mask`."""
        self._filter.select_robots(mask)
        if self._shield_state:
            self._shield_state = self._shield_state.select_robots(mask)
        if self._policy_state:
            self._policy_state = {name: array[mask] for name, array in self._policy_state.items()}
