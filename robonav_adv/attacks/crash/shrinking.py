"""Shrinks counterexamples, by forcing their trajectories again under smaller budgets."""

import math
from collections.abc import Sequence

import numpy as np

from robonav_adv.arrays import FloatArray, Frames, IndexArray
from robonav_adv.attacks.crash.branching import BranchingLoop, select_rows
from robonav_adv.attacks.crash.forcing import compute_directions
from robonav_adv.attacks.crash.playback import AttackedEpisode, replay_plans
from robonav_adv.attacks.crash.problem import CollisionProblem
from robonav_adv.robot.kinematics import integrate_poses, to_robot_frame
from robonav_adv.simulation.environment import EnvironmentState

LEVELS_PER_METER = 100
"""The resolution of a shrunk epsilon is 1 cm."""
LEVELS_PER_PASS = 7
TRACKERS = ((2, 0.3), (8, 1.0))
"""Each attempt's lookahead in radii, and its lead along the original trajectory in seconds."""
MAX_DEVIATION = 2
"""In radii. An attempt ends at this distance from the trajectory, or beyond its contact."""
EXTENSION_STEPS = 8
MAX_BATCH_READINGS = 2**25
_MATCH_WINDOW = np.arange(4)


def shrink_counterexamples(
    problem: CollisionProblem,
    initial_state: EnvironmentState,
    counterexamples: Sequence[AttackedEpisode],
    epsilon: float,
) -> list[tuple[float, AttackedEpisode]]:
    """Return the smallest epsilon found for each counterexample, and a confirmed collision at it.

    `initial_state` has a row for each counterexample. `epsilon` is that of `problem.threat` in
    metres, before any factors for single sensors.
    """
    results = [(epsilon, counterexample) for counterexample in counterexamples]
    readings = LEVELS_PER_PASS * len(TRACKERS) * problem.max_steps
    size = max(1, MAX_BATCH_READINGS // (readings * problem.environment.robot.sensor_count))
    for start in range(0, len(results), size):
        # The untried levels of each row, between the largest failure and the smallest success.
        level_count = math.ceil(round(epsilon * LEVELS_PER_METER, 6))
        pending = dict.fromkeys(range(start, min(start + size, len(results))), range(level_count))
        while pending := {row: levels for row, levels in pending.items() if levels}:
            tried = {row: _spread_levels(levels) for row, levels in pending.items()}
            rows, levels = np.array([(row, level) for row in tried for level in tried[row]]).T
            originals = [episode for _, episode in results]
            scales = levels / LEVELS_PER_METER / epsilon
            successes = _find_successes(problem, initial_state, originals, rows, scales)
            for row, untried in pending.items():
                upper = untried.stop
                if row in successes:
                    attempt, episode = successes[row]
                    results[row] = (upper := int(levels[attempt])) / LEVELS_PER_METER, episode
                failures = [level + 1 for level in tried[row] if level < upper]
                pending[row] = range(max(failures, default=untried.start), upper)
    return results


def _spread_levels(levels: range) -> list[int]:
    """Return up to `LEVELS_PER_PASS` evenly spaced `levels`, including the largest."""
    return list(levels[:: -math.ceil(len(levels) / LEVELS_PER_PASS)])


def _find_successes(
    problem: CollisionProblem,
    initial_state: EnvironmentState,
    originals: Sequence[AttackedEpisode],
    rows: IndexArray,
    scales: FloatArray,
) -> dict[int, tuple[int, AttackedEpisode]]:
    """Try each of `rows` at its fraction `scales` of epsilon.

    Return the confirmed attempt with the smallest scale for each row: its index and its episode.
    """
    plans = _track_trajectories(problem, initial_state, originals, rows, scales)
    plans.sort(key=lambda plan: scales[plan[0]])
    successes: dict[int, tuple[int, AttackedEpisode]] = {}
    while plans := [plan for plan in plans if rows[plan[0]] not in successes]:
        _, first = np.unique(rows[[attempt for attempt, _ in plans]], return_index=True)
        selected = [plans.pop(index) for index in sorted(first, reverse=True)]
        attempts, frames = [plan[0] for plan in selected], [plan[1] for plan in selected]
        state = initial_state.select_robots(rows[attempts])
        episodes = replay_plans(problem, state, frames, scales[attempts])
        for attempt, episode in zip(attempts, episodes, strict=True):
            if episode.collided:
                successes[int(rows[attempt])] = attempt, episode
    return successes


def _track_trajectories(
    problem: CollisionProblem,
    initial_state: EnvironmentState,
    originals: Sequence[AttackedEpisode],
    rows: IndexArray,
    scales: FloatArray,
) -> list[tuple[int, Frames]]:
    """Steer along `originals[rows]` with each tracker. Return the attempts that collide.

    A tracker moves a point ahead of the robot toward a later position of that point.
    """
    robot, loop = (
        problem.environment.robot,
        BranchingLoop(problem, np.random.default_rng(problem.seed)),
    )
    attempts = np.repeat(np.arange(len(rows)), len(TRACKERS))
    lookaheads, leads = np.tile(TRACKERS, (len(rows), 1)).T * [[robot.radius], [robot.rate]]
    lengths = np.array([len(original.poses) for original in originals])[rows[attempts]]
    step_count, max_deviation = problem.max_steps, MAX_DEVIATION * robot.radius
    references = _extend_trajectories(
        originals, step_count + EXTENSION_STEPS, max_deviation / EXTENSION_STEPS
    )
    frames = np.empty((len(attempts), step_count, robot.sensor_count), np.float32)
    state = loop.create_state(initial_state.select_robots(rows[attempts]))
    active, matches, plans = np.arange(len(attempts)), np.zeros(len(attempts), int), []

    def locate_points(indices: IndexArray) -> FloatArray:
        """Return the (robots, indices, 2) reference points, relative to the tracked point."""
        poses = references[
            rows[attempts[active], None], np.minimum(indices, references.shape[1] - 1)
        ]
        poses = integrate_poses(poses, lookaheads[active, None], 0, 1)
        points = to_robot_frame(state.environment.poses[:, None], poses)
        points[..., 0] -= lookaheads[active, None]
        return points

    for step in range(step_count):
        distances = np.linalg.norm(locate_points(matches[active, None] + _MATCH_WINDOW), axis=-1)
        # The last of equal minima, to pass the steps in which the original stood still.
        matches[active] += _MATCH_WINDOW[-1] - distances[:, ::-1].argmin(axis=1)
        ahead, left = locate_points((matches + np.ceil(leads).astype(int))[active, None])[:, 0].T
        directions = compute_directions(np.arctan2(left, ahead), lookaheads[active])
        preferences = loop.forcer.to_preferences(directions)
        state, frames[active, step] = loop.advance_state(
            state, preferences, scales[attempts[active]]
        )
        collided = active[state.environment.collided]
        plans += [(int(attempts[index]), frames[index, : step + 1]) for index in collided]
        is_active = ~state.environment.ended & (matches < lengths + EXTENSION_STEPS)[active]
        is_active &= distances.min(axis=1) < max_deviation + lookaheads[active]
        if not is_active.all():
            state, active = select_rows(state, is_active), active[is_active]
            if not len(active):
                break
    return plans


def _extend_trajectories(
    episodes: Sequence[AttackedEpisode], step_count: int, step_length: float
) -> FloatArray:
    """Return (episodes, `step_count` + 1, 3) poses that continue through the wall after contact."""
    poses = np.empty((len(episodes), step_count + 1, 3))
    for row, episode in zip(poses, episodes, strict=True):
        length = min(len(episode.poses), step_count)
        distances = (
            np.arange(step_count + 1 - length) * step_length * np.sign(episode.velocities[-1, 0])
        )
        row[:length] = episode.poses[:length]
        row[length:] = integrate_poses(episode.final_pose, distances, np.zeros(len(distances)), 1)
    return poses
