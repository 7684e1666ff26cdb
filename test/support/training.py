"""A small robot with a known rule, and frames for it."""

import numpy as np

import robonav_adv as ra
from robonav_adv.robot import Robot

ACTIONS = [
    {"name": "go", "linear": 0.3, "angular": 0},
    {"name": "left", "linear": 0.1, "angular": 1},
    {"name": "back", "linear": -0.1, "angular": 0},
]
RULE = [
    {"sonars": "1,2,6", "within": 0.8, "action": "back"},
    {"sonars": "4", "within": 1.5, "action": "left"},
    {"action": "go"},
]


def create_six_sensor_robot(**overrides):
    """Return a robot whose first rule sector wraps around from sensor 6 to sensor 1."""
    sensors = [{"degrees": 60 * index} for index in range(6)]
    values = {"name": "six", "max_range": 3, "sonars": sensors, "actions": ACTIONS, "rule": RULE}
    return Robot.parse_values(values | overrides)


def create_frames(frame_count=600, seed=0):
    return np.random.default_rng(seed).uniform(0.3, 3, (frame_count, 6)).astype(np.float32)


def create_labeled_recording(frame_count=600, seed=0):
    robot, ranges = create_six_sensor_robot(), create_frames(frame_count, seed)
    return ra.Recording(ranges, np.array(robot.action_names)[robot.compute_rule_actions(ranges)])
