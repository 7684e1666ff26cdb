"""Namespaces and topic names. Topic names are relative to the run's namespace."""

from collections.abc import MutableMapping
from enum import Enum

from robonav_adv.errors import InputError
from robonav_adv.robot import Robot

ROOT_NAMESPACE = "/robonav_adv"

FRAME = "frame"
LABEL = "label"
OBSERVATION = "observation"
SOURCE_SCAN = "source_scan"
ATTACKED = "attacked"
ATTACK_RECORD = "attack_record"
DECISION = "decision"
CONTROL = "control"
PROGRESS = "progress"
EVENTS = "events"
HEARTBEAT = "heartbeat"
ARMED = "armed"
PROVED_MARGIN = "proved_margin"
GROUND_TRUTH = "ground_truth"
VELOCITY = "cmd_vel"
CONTROLLER_VELOCITY = "controller/cmd_vel"
ODOMETRY = "odom"
GOAL = "goal_pose"
SCAN = "scan"
CLOCK = "clock"
MARKERS = "markers"

NO_GOAL, NO_ODOMETRY = "no goal", "no odometry"
"""The values of a decision's key `idle`."""
INPUT_TIMEOUT = 0.25
"""Seconds. With the 20 ms timer of `drive`, this stops the robot within 0.3 s."""
COMMAND_TIMEOUT = 0.5
"""Seconds for which the last command of an external controller applies to later frames."""


def format_sensor_topic(sensor_number: int) -> str:
    return f"sonar/us{sensor_number}"


def get_attacked_topic(robot: Robot) -> str:
    """Return the topic of the attacked frames, which have one reading for each sensor."""
    return f"{ATTACKED}/readings" if robot.lidar else ATTACKED


def get_attacked_scan_topic(robot: Robot) -> str:
    """Return the topic of the attacked scans, which have the driver's beams and header."""
    return ATTACKED if robot.lidar else f"{ATTACKED}_scan"


def has_source_scan(robot: Robot, run_type: "RunType") -> bool:
    """Return whether the frames are read from the `LaserScan` of an external driver."""
    if run_type is RunType.LIVE:
        return robot.message == "scan"
    return run_type is RunType.GAZEBO and robot.lidar is not None


def get_model_input_topic(topic: str, filter_window: int) -> str:
    """Return the topic on which a model receives the frames of `topic`."""
    return topic if filter_window == 1 else f"{topic}/filtered"


class RunType(Enum):
    """The type of a run. Nodes read it from their namespace, so no setting can contradict it."""

    REPLAY = "replay"
    SIMULATE = "simulate"
    GAZEBO = "gazebo"
    LIVE = "live"

    @classmethod
    def from_namespace(cls, namespace: str) -> "RunType":
        for run_type in cls:
            if f"{namespace}/".startswith(f"{run_type.namespace}/"):
                return run_type
        expected = ", ".join(run_type.namespace for run_type in cls)
        raise InputError(f"invalid namespace {namespace}; expected one in {expected}")

    @property
    def namespace(self) -> str:
        return f"{ROOT_NAMESPACE}/{self.value}"

    @property
    def lossless(self) -> bool:
        """The source waits for the pipeline, so nothing is dropped and nothing times out."""
        return self in (RunType.REPLAY, RunType.SIMULATE)


def restrict_to_localhost(environment: MutableMapping[str, str]) -> None:
    """Restrict DDS discovery to localhost, overriding the user's `environment`."""
    environment["ROS_AUTOMATIC_DISCOVERY_RANGE"] = "LOCALHOST"
    if environment.get("ROS_DISTRO") == "humble":
        environment["ROS_LOCALHOST_ONLY"] = "1"
    for variable in ("ROS_STATIC_PEERS", "ROS_DISCOVERY_SERVER"):
        environment.pop(variable, None)
