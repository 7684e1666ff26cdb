"""Goal, velocity and episode start from odometry, goal and transform messages."""

import math

import numpy as np
import pytest

from robonav_adv.recordings.encoders import encode_goal, encode_odometry
from robonav_adv.recordings.goal_tracker import GoalTracker

from support.bags import JAZZY, SECOND, to_cdr
from support.navigation import create_goal, create_lidar_robot, create_odometry, create_transform

NORTH = math.pi / 2


def run_step(tracker, seconds, pose, goal=None, frame_id="odom"):
    """Add odometry and an optional goal at `seconds`, and return the state at that time."""
    stamp = round(seconds * SECOND)
    tracker.add_odometry(to_cdr(create_odometry(stamp, pose)), seconds)
    if goal:
        tracker.add_goal(to_cdr(create_goal(stamp, goal, frame_id)), seconds)
    return tracker.compute_state(stamp, seconds)


@pytest.fixture
def tracker():
    return GoalTracker(create_lidar_robot())


def test_goal_is_in_robot_frame(tracker):
    assert np.isnan(run_step(tracker, 1, (0, 0, 0)).goal).all()
    state = run_step(tracker, 2, (1, 1, NORTH), (0, 3))
    assert (*state.goal, *state.velocity, *state.pose) == pytest.approx(
        (2, 1, 0.1, 0.2, 1, 1, NORTH)
    )


def test_episode_starts_only_for_new_goal(tracker):
    goals = [None, (1, 2), None, (1, 2), (3, 2)]
    states = [run_step(tracker, 1 + n, (n, 0, 0), goal) for n, goal in enumerate(goals)]
    assert [state.episode_start for state in states] == [False, True, False, False, True]


def test_state_ignores_odometry_and_goal_after_stamp(tracker):
    run_step(tracker, 1, (1, 0, 0), (5, 0))
    tracker.add_odometry(to_cdr(create_odometry(SECOND + 9, (2, 0, 0))), 1)
    tracker.add_goal(to_cdr(create_goal(SECOND + 9, (9, 0))), 1)
    assert tracker.compute_state(SECOND + 8, 1).goal == (4, 0)
    assert tracker.compute_state(SECOND + 9, 1).goal == (7, 0)


@pytest.mark.parametrize("stamp", [0, 10**9 * SECOND])
def test_goal_applies_on_arrival_with_unrelated_stamp(tracker, stamp):
    tracker.add_goal(to_cdr(create_goal(stamp, (5, 0))), 1.05)
    assert np.isnan(run_step(tracker, 1, (0, 0, 0)).goal).all()
    assert run_step(tracker, 1.1, (0, 0, 0)).goal == (5, 0)


def test_state_is_unknown_with_old_or_non_finite_odometry(tracker):
    run_step(tracker, 1, (0, 0, 0), (5, 0))
    states = tracker.compute_state(1_600_000_000, 1.6), run_step(tracker, 1.7, (math.nan, 0, 0))
    assert np.isnan([(*state.goal, *state.velocity) for state in states]).all()


def test_episode_start_waits_for_odometry(tracker):
    tracker.add_goal(to_cdr(create_goal(SECOND, (5, 0))), 1)
    assert not tracker.compute_state(SECOND, 1).episode_start
    assert run_step(tracker, 2, (0, 0, 0)).episode_start


def test_base_frame_goal_stays_fixed_in_odometry_frame(tracker):
    assert run_step(tracker, 1, (1, 0, NORTH), (2, 0), "/base_link").goal == pytest.approx((2, 0))
    assert run_step(tracker, 2, (1, 0.5, 0)).goal == pytest.approx((0, 1.5))
    assert not run_step(tracker, 3, (1, 1, 0), (0, 1), "base_link").episode_start
    assert run_step(tracker, 4, (1, 1, 0), (3, 1), "base_link").episode_start


def test_map_goal_needs_transform_and_follows_it(tracker):
    assert np.isnan(run_step(tracker, 1, (1, 0, 0), (10, 3), "map").goal).all()
    assert "'map'" in tracker.frame_error
    assert "'odom'" in tracker.frame_error
    tracker.add_transforms(to_cdr(create_transform("map", "odom", (10, 0, NORTH), 2 * SECOND)), 2)
    tracker.add_transforms(to_cdr(create_transform("map", "odom", (10, 1, NORTH), 3 * SECOND)), 2)
    state = run_step(tracker, 2, (1, 0, 0))
    assert (state.goal, state.episode_start, tracker.frame_error) == (
        pytest.approx((2, 0)),
        True,
        "",
    )
    assert run_step(tracker, 3, (1, 0, 0)).goal == pytest.approx((1, 0))


def test_malformed_messages_are_counted(tracker):
    for add_message in (tracker.add_goal, tracker.add_odometry, tracker.add_transforms):
        add_message(b"\0\1\0\0", 0)
    assert tracker.malformed_count == 3


@pytest.mark.parametrize("frame_id", ["map", "base_link", "base_footprint"])
def test_encoders_match_reference_serializer(frame_id):
    odometry = create_odometry(5, (1, 2, 3), (4, 5), frame_id)
    assert encode_odometry(5, (1, 2, 3), (4, 5), frame_id) == to_cdr(odometry, JAZZY)
    assert encode_goal(5, (1, 2), frame_id) == to_cdr(create_goal(5, (1, 2), frame_id))
