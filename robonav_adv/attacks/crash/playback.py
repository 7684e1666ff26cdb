"""Plays planned frames on the unmodified simulator, which confirms a collision."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from robonav_adv.arrays import FloatArray, Frames, IndexArray
from robonav_adv.attacks.crash.problem import CollisionProblem
from robonav_adv.robot.filters import FrameHistory
from robonav_adv.robot.spaces import Observation
from robonav_adv.simulation.environment import FRAMES_PER_EPISODE, EnvironmentState
from robonav_adv.simulation.pipeline import Perturbation
from robonav_adv.simulation.rollout import run_rollout


class AttackedEpisode(NamedTuple):
    """An episode from its start, as `run_rollout` produced it. Arrays have a row for each step."""

    episode: int
    collided: bool
    """True for a counterexample. Otherwise the last step is the closest approach to a wall."""
    poses: FloatArray
    """(steps, 3) x, y and heading before the step."""
    velocities: FloatArray
    """(steps, 2) the executed m/s and rad/s."""
    clean: Frames
    attacked: Frames
    final_pose: FloatArray


class FramePlayback:
    """The `Perturbation` that emits the (steps, sensors) `frames` of each episode number.

    It projects them onto the threat region around the output of the earlier stage. Other episodes,
    and later steps, get that output unchanged. Robots may leave the batch at any step.
    `scales` maps an episode number to the fraction of the threat's epsilon that applies to it.
    """

    def __init__(
        self,
        problem: CollisionProblem,
        frames: Mapping[int, Frames],
        scales: Mapping[int, float] | None = None,
    ) -> None:
        self._problem, self._frames, self._scales = problem, frames, scales
        self._history = FrameHistory(problem.history_length)
        self._episodes: IndexArray | None = None

    def __call__(self, observation: Observation, frame_numbers: IndexArray) -> Frames:
        clean, frame_numbers = observation.ranges, np.ravel(frame_numbers)
        episodes, steps = np.divmod(frame_numbers, FRAMES_PER_EPISODE)
        if clean.ndim == 3 and self._history.depth:
            if self._episodes is not None and len(self._episodes) > clean.shape[1]:
                self._history.select_robots(np.isin(self._episodes, episodes))
            self._episodes = episodes[: clean.shape[1]]
        history = self._history.add_frames(clean) if self._history.depth else clean[..., None]
        history = history.reshape(-1, *history.shape[-2:])
        staged = self._problem.apply_earlier_stage(history, frame_numbers)
        planned = staged.copy()
        for row, (episode, step) in enumerate(zip(episodes.tolist(), steps.tolist(), strict=True)):
            if step < len(frames := self._frames.get(episode, planned[:0])):
                planned[row] = frames[step]
        scales = np.array([self._scales[e] for e in episodes.tolist()]) if self._scales else None
        region = self._problem.build_region(staged, staged != history[..., -1], scales)
        return region.project(planned).reshape(clean.shape)


def replay_plans(
    problem: CollisionProblem,
    initial_state: EnvironmentState,
    plans: Sequence[Frames],
    scales: FloatArray | None = None,
) -> list[AttackedEpisode]:
    """Run each row of `initial_state` until the last of its (steps, sensors) frames in `plans`.

    The rows are distinct episodes. `scales` has each row's fraction of the threat's epsilon.
    """
    episodes = initial_state.episodes.tolist()
    playback: Perturbation = FramePlayback(
        problem,
        dict(zip(episodes, plans, strict=True)),
        None if scales is None else dict(zip(episodes, scales.tolist(), strict=True)),
    )
    # One more step, because rounding can delay a contact that occurs at the end of a step.
    step_count = min(max(map(len, plans)) + 1, problem.max_steps)
    shape = (len(plans), step_count)
    clean, attacked = np.empty((2, *shape, problem.environment.robot.sensor_count), np.float32)
    poses, velocities = np.empty((len(plans), step_count + 1, 3)), np.empty((*shape, 2))
    lengths, collided = np.zeros(len(plans), int), np.zeros(len(plans), bool)
    rows, poses[:, 0] = np.arange(len(plans)), initial_state.poses
    steps = run_rollout(
        problem.environment,
        initial_state,
        problem.policy,
        step_count,
        playback,
        problem.filter_window,
        problem.shield,
    )
    for index, step in enumerate(steps):
        state = step.next_state
        clean[rows, index], attacked[rows, index] = step.clean, step.attacked
        poses[rows, index + 1], velocities[rows, index] = state.poses, state.velocities
        lengths[rows], collided[rows] = index + 1, state.collided
        rows = rows[~state.ended]
    lengths = np.where(collided, lengths, np.minimum(lengths, [len(plan) for plan in plans]))
    return [
        AttackedEpisode(
            episodes[row],
            bool(collided[row]),
            poses[row, :length].copy(),
            velocities[row, :length].copy(),
            clean[row, :length].copy(),
            attacked[row, :length].copy(),
            poses[row, length].copy(),
        )
        for row, length in enumerate(lengths)
    ]
