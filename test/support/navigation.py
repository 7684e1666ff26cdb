"""Lidar robots, and odometry, goal and transform messages from the `rosbags` typestores."""

import math

import numpy as np
from rosbags.typesys import get_types_from_msg

from robonav_adv.robot import Robot

from support.bags import JAZZY, NOETIC, SECOND, create_header, create_message

NOETIC.register(
    get_types_from_msg("geometry_msgs/TransformStamped[] transforms", "tf2_msgs/msg/TFMessage")
)


def create_lidar_robot(count=36, first_degrees=-180, last_degrees=170, lidar=None, **overrides):
    block = {"count": count, "first_degrees": first_degrees, "last_degrees": last_degrees}
    values = {"rate": 10, "max_range": 4.0, "lidar": block | (lidar or {}), **overrides}
    return Robot.parse_values(values)


def _create_geometry(name, *fields, store):
    return create_message(f"geometry_msgs/{name}", *fields, store=store)


def _create_pose(x, y, heading=0.0, *, store, names=("Pose", "Point")):
    rotation = 0.0, 0.0, math.sin(heading / 2), math.cos(heading / 2)
    position = _create_geometry(names[1], x, y, 0.0, store=store)
    quaternion = _create_geometry("Quaternion", *rotation, store=store)
    return _create_geometry(names[0], position, quaternion, store=store)


def create_odometry(stamp, pose, velocity=(0.1, 0.2), child_frame_id="base_link", store=JAZZY):
    axes = (velocity[0], 0.0, 0.0), (0.0, 0.0, velocity[1])
    vectors = [_create_geometry("Vector3", *values, store=store) for values in axes]
    parts = {"Pose": _create_pose(*pose, store=store)}
    parts["Twist"] = _create_geometry("Twist", *vectors, store=store)
    fields = [
        _create_geometry(f"{name}WithCovariance", part, np.zeros(36), store=store)
        for name, part in parts.items()
    ]
    header = create_header(stamp, "odom", store)
    return create_message("nav_msgs/Odometry", header, child_frame_id, *fields, store=store)


def create_goal(stamp, goal, frame_id="odom", store=JAZZY):
    fields = create_header(stamp, frame_id, store), _create_pose(*goal, store=store)
    return _create_geometry("PoseStamped", *fields, store=store)


def create_transform(parent, child, pose, stamp=SECOND, store=JAZZY):
    transform = _create_pose(*pose, store=store, names=("Transform", "Vector3"))
    fields = create_header(stamp, parent, store), child, transform
    item = _create_geometry("TransformStamped", *fields, store=store)
    return create_message("tf2_msgs/TFMessage", [item], store=store)
