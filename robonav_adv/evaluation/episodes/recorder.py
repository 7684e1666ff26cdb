"""Accumulation of the outcomes, paths and last frames of a batch of episodes."""

import numpy as np

from robonav_adv.arrays import IndexArray
from robonav_adv.evaluation.episodes.batch import Trajectory
from robonav_adv.evaluation.episodes.results import EpisodeOutcomes, EpisodePath
from robonav_adv.evaluation.metrics.outcomes import Series, build_outcomes, decode_outputs
from robonav_adv.models.policy import Policy
from robonav_adv.recordings import Recording
from robonav_adv.robot import Robot
from robonav_adv.robot.kinematics import to_robot_frame
from robonav_adv.robot.spaces import DiscreteActionSpace
from robonav_adv.simulation.environment import EnvironmentState
from robonav_adv.simulation.pipeline import PipelineStep
from robonav_adv.simulation.progress import PathProgress, WallProgress
from robonav_adv.simulation.rollout import RolloutStep

MAX_BUFFERED_FRAMES = 2048
"""The number of frames at the end of an episode that a sample includes."""
MAX_BUFFERED_READINGS = 2**23
"""Limits the episodes of a batch whose frames are buffered."""
PATH_POINT_COUNT = 100


class EpisodeRecorder:
    """Records the steps of one `run_rollout` from `state`. An `index` is a row of `state`.

    The last `capacity` steps are buffered for the ascending `buffered_rows`. The defaults are
    `MAX_BUFFERED_FRAMES` steps, and the first rows up to `MAX_BUFFERED_READINGS`.
    """

    def __init__(
        self,
        robot: Robot,
        policy: Policy,
        state: EnvironmentState,
        max_steps: int,
        buffered_rows: IndexArray | None = None,
        capacity: int | None = None,
    ) -> None:
        self._robot, self._policy, self._initial_state = robot, policy, state
        count, self.capacity = len(state.poses), capacity or min(max_steps, MAX_BUFFERED_FRAMES)
        self._active_rows = np.arange(count)
        self._step_counts, self._agreement_counts, self._lost_counts = np.zeros((3, count), np.intp)
        self._intervention_counts = np.zeros(count, np.intp)
        self._min_clearance, self._reached_goal = state.clearance.copy(), np.zeros(count, bool)
        self._poses, self._velocities = state.poses.copy(), state.velocities.copy()
        self._has_goal = ~np.isnan(state.goals[:, 0])
        space = policy.action_space
        discrete_space = space if isinstance(space, DiscreteActionSpace) else None
        self._rule_space = discrete_space if robot.rule else None
        self._path_progress = PathProgress(robot, state)
        follows_walls = discrete_space and not robot.is_lidar
        self._wall_progress = WallProgress(robot, state) if follows_walls else None
        row_count = max(1, MAX_BUFFERED_READINGS // (self.capacity * robot.sensor_count))
        self.buffered_rows = (
            self._active_rows[:row_count] if buffered_rows is None else buffered_rows
        )
        self._buffer_columns = np.full(count, -1)
        self._buffer_columns[self.buffered_rows] = np.arange(len(self.buffered_rows))
        self._buffers: dict[str, np.ndarray] = {}
        """(capacity, buffered rows, ...) ring buffers with the latest steps of each episode."""
        self._path_stride = -(-max_steps // PATH_POINT_COUNT)
        self._positions = np.empty((PATH_POINT_COUNT + 1, count, 2))
        self._positions[0] = state.poses[:, :2]

    def record_step(self, step_index: int, step: RolloutStep) -> None:
        rows, state = self._active_rows, step.next_state
        self._buffer_step(step_index % self.capacity, step)
        self._poses[rows], self._velocities[rows] = state.poses, state.velocities
        self._positions[step_index // self._path_stride + 1, rows] = state.poses[:, :2]
        self._step_counts[rows] = step_index + 1
        self._lost_counts[rows] += ~np.isfinite(step.outputs).all(axis=1)
        self._intervention_counts[rows] += step.intervened
        self._min_clearance[rows] = np.minimum(self._min_clearance[rows], state.clearance)
        self._reached_goal[rows] = state.reached_goal
        self._path_progress.record_step(rows, state)
        if self._wall_progress:
            self._wall_progress.record_step(rows, state)
        if self._rule_space:
            actions = self._rule_space.select_actions(step.outputs)
            self._agreement_counts[rows] += actions == self._robot.compute_rule_actions(step.clean)
        self._active_rows = rows[~state.ended]

    def _buffer_step(self, slot: int, step: RolloutStep) -> None:
        selection = np.flatnonzero(self._buffer_columns[self._active_rows] >= 0)
        rows = self._active_rows[selection]
        arrays = {
            "clean": step.clean[selection],
            "attacked": step.attacked[selection],
            "outputs": step.outputs[selection],
            "commands": step.commands[selection],
            "poses": self._poses[rows],
            "velocities": self._velocities[rows],
        }
        for name, array in arrays.items():
            if name not in self._buffers:
                self._buffers[name] = np.empty((self.capacity, *array.shape), array.dtype)
            self._buffers[name][slot, self._buffer_columns[rows]] = array

    def have_ended(self, rows: IndexArray) -> bool:
        """Whether every episode of `rows` has collided or reached its goal."""
        return not np.isin(rows, self._active_rows).any()

    def build_outcomes(self, series: Series) -> EpisodeOutcomes:
        step_counts, state = self._step_counts, self._initial_state
        seconds, collided = step_counts / self._robot.rate, self._min_clearance == 0
        initial_distances, final_distances = (
            np.hypot(*(state.goals - poses[:, :2]).T) for poses in (state.poses, self._poses)
        )
        goal_progress = np.maximum(initial_distances - final_distances, 0)
        distances = (self._wall_progress or self._path_progress).distances
        is_stalled = self._path_progress.find_stalled_robots(seconds)
        return EpisodeOutcomes(
            series,
            episode=state.episodes,
            collided=collided,
            steps=step_counts,
            seconds=seconds,
            least_clearance=self._min_clearance,
            progress=np.where(self._has_goal, goal_progress, distances),
            rule_agreement=self._agreement_counts
            / step_counts
            * (1 if self._rule_space else np.nan),
            lost=self._lost_counts,
            has_goal=self._has_goal,
            reached_goal=self._reached_goal,
            stalled=is_stalled & ~collided & ~self._reached_goal,
            interventions=self._intervention_counts,
        )

    def build_path(self, index: int) -> EpisodePath:
        """Return the downsampled positions of an episode, including the first and the last."""
        state, point_count = (
            self._initial_state,
            (self._step_counts[index] - 1) // self._path_stride,
        )
        return EpisodePath(
            episode=int(state.episodes[index]),
            collided=not self._min_clearance[index],
            points=self._positions[: point_count + 2, index].round(2).tolist(),
            goal=state.goals[index].round(3).tolist() if self._has_goal[index] else None,
            reached_goal=bool(self._reached_goal[index]),
        )

    def _build_recording(self, index: int) -> Recording:
        """Return the clean inputs of the buffered steps of a row."""
        goals, inputs = None, self._policy.observation_space
        if self._has_goal[index]:
            poses = self._read_buffer("poses", index)
            goals = to_robot_frame(poses, self._initial_state.goals[index])
        has_odometry = self._has_goal[index] or self._robot.is_lidar or inputs.uses_velocity
        velocities = self._read_buffer("velocities", index) if has_odometry else None
        return Recording(self._read_buffer("clean", index), goals=goals, velocities=velocities)

    def build_trajectory(self, series: Series, index: int, filter_window: int) -> Trajectory:
        """Return the buffered steps of a row of `buffered_rows`."""
        steps, recording = self._list_buffered_steps(index), self._build_recording(index)
        clean = recording.observations
        _, clean_outputs = PipelineStep(self._policy, filter_window).process_frames(clean, steps)
        outputs = self._read_buffer("outputs", index)
        frames = build_outcomes(
            series,
            self._robot,
            frame=steps,
            clean=clean.ranges,
            attacked=self._read_buffer("attacked", index),
            **decode_outputs(self._policy.action_space, clean_outputs, outputs),
        )
        poses = np.vstack([self._read_buffer("poses", index), self._poses[index]])
        commands = self._read_buffer("commands", index)
        return Trajectory(self.build_path(index), poses, frames, recording, commands)

    def _list_buffered_steps(self, index: int) -> IndexArray:
        return np.arange(max(0, self._step_counts[index] - self.capacity), self._step_counts[index])

    def _read_buffer(self, name: str, index: int) -> np.ndarray:
        slots = self._list_buffered_steps(index) % self.capacity
        return self._buffers[name][slots, self._buffer_columns[index]]
