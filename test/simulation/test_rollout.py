"""The pipeline step and the closed loop, with a stateful policy and with a classifier."""

import numpy as np
import pytest
import shapely

import robonav_adv as ra
from robonav_adv.models.policy import ClassifierPolicy
from robonav_adv.robot.filters import MedianFilter
from robonav_adv.robot.spaces import NO_ACTION, DiscreteActionSpace, Observation, ObservationSpace
from robonav_adv.simulation import Room, load_room
from robonav_adv.simulation.environment import Environment
from robonav_adv.simulation.pipeline import PipelineStep
from robonav_adv.simulation.rollout import run_rollout

from support.simulation import simulate_frames


class ForwardActionSpace:
    def to_velocity(self, outputs):
        return outputs * [1, 0]


class IntegratorPolicy:
    """Outputs the sum of all readings of sensor 1 so far, as a speed in m/s."""

    observation_space, action_space = ObservationSpace(24), ForwardActionSpace()

    def create_state(self, batch_size):
        return {"sum": np.zeros((batch_size, 1))}

    def compute_outputs(self, observation, state):
        total = state["sum"] + observation.ranges[:, :1]
        return total, {"sum": total}


def test_rollout_keeps_policy_state_of_each_robot_after_collision(robot):
    def replace_readings(clean, frame_numbers):
        episodes = frame_numbers >> 32
        return np.ones_like(clean.ranges) * np.float32([0.01, 0.5, 0.02])[episodes, None]

    environment = Environment(Room.from_floor("hall", shapely.box(0, 0, 4, 40)), robot)
    state = environment.replace_poses(environment.reset([0, 1, 2]), [(1, 20, 0)] * 3)
    steps = list(run_rollout(environment, state, IntegratorPolicy(), 20, replace_readings, 3))
    # After n steps at 9 Hz with a constant reading r, a robot has moved r * n * (n + 1) / 18 m.
    # Robot 1 covers the 2.7 m to the wall in step 10.
    assert [len(step.clean) for step in steps] == [3] * 10 + [2] * 10
    assert steps[9].next_state.collided.tolist() == [False, True, False]
    distances = steps[-1].next_state.poses[:, 0] - 1
    assert distances == pytest.approx(np.array([0.01, 0.02]) * 20 * 21 / 18)
    np.testing.assert_array_equal(steps[0].clean, environment.measure_ranges(state))
    assert steps[-1].attacked[:, 0] == pytest.approx([0.01, 0.02])


def test_rollout_ends_when_all_robots_have_collided(robot):
    environment = Environment(load_room(), robot)
    *_, last = steps = list(run_rollout(environment, environment.reset(0), IntegratorPolicy(), 99))
    assert last.next_state.collided.all()
    assert len(steps) < 99


def test_rollout_of_rule_model_matches_direct_use_of_rule(robot):
    environment = Environment(load_room(), robot)
    policy = ClassifierPolicy(ra.load_model("rule"), robot)
    steps = run_rollout(environment, environment.reset([0, 1]), policy, 60)
    frames = np.stack([step.clean for step in steps], axis=1)
    np.testing.assert_array_equal(frames, simulate_frames(robot, [0, 1], 60))


def test_pipeline_step_carries_filter_and_policy_state_across_batches():
    frames = np.float32([1, 1, 9, 1, 2, 2])[:, None].repeat(24, axis=1)
    pipeline = PipelineStep(IntegratorPolicy(), filter_window=3)
    outputs = [
        pipeline.process_frames(Observation(frames[rows]), np.array(rows))[1]
        for rows in ([0, 1, 2], [3, 4, 5])
    ]
    assert np.concatenate(outputs).ravel().tolist() == [1, 2, 3, 4, 6, 8]


def test_median_filter_removes_spike_and_delays_step():
    readings = np.float32([1, 1, 9, 1, 1, 2, 2, 2])[:, None]
    median_filter = MedianFilter(3)
    filtered = [median_filter.filter_frames(batch) for batch in (readings[:3], readings[3:])]
    assert np.concatenate(filtered).ravel().tolist() == [1, 1, 1, 1, 1, 1, 2, 2]


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_discrete_action_space_maps_outputs_and_stops_on_non_finite_value(value):
    space = DiscreteActionSpace(np.array([[1.0, 2], [3, 4], [5, 6]]), np.array([2, 0]))
    outputs = np.float32([[1, 0], [0, 1], [1, value]])
    assert space.select_actions(outputs).tolist() == [2, 0, NO_ACTION]
    assert space.to_velocity(outputs).tolist() == [[5, 6], [1, 2], [0, 0]]
