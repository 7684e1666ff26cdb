"""The schema of a robot file: sensors, topics, actions and the labelling rule."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Hashable, Iterable
from functools import cache
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import Field, ValidationInfo, field_validator, model_validator

from robonav_adv import limits
from robonav_adv.arrays import FloatArray, Frames, IndexArray
from robonav_adv.errors import InputError
from robonav_adv.robot.components import Action, Sensor, list_beams
from robonav_adv.robot.fields import OMITTED_POINT, NoEchoValue, TopicName
from robonav_adv.robot.lidar import Lidar
from robonav_adv.robot.rule import Clause, compute_rule_scores
from robonav_adv.settings import CaseInsensitive, CommaList, Settings
from robonav_adv.yaml_file import read_yaml, resolve_config_path

DEFAULT_ROBOT = "scitos_g5"
MAX_LIDAR_CONE_DEGREES = 2.0
"""The `sonars` of a `message: scan` with at most this cone are the beams of a lidar."""


def normalize_name(name: str) -> str:
    """Return `name` in Unicode NFC, case-folded and without separators."""
    return re.sub(r"[\s_-]+", "", unicodedata.normalize("NFC", name)).casefold()


def _find_duplicate(values: Iterable[Hashable]) -> Hashable | None:
    return next((value for value, count in Counter(values).items() if count > 1), None)


Rule = tuple[Clause, ...]


class Robot(Settings):
    """A robot with a circular body and an array of range sensors."""

    format: int = Field(1, ge=1, le=1, description="File format version.")
    name: str = Field("robot", description="Name in reports.")
    radius: float = Field(0.3, gt=0, le=10, description="Body radius in metres.")
    rate: float = Field(9.0, gt=0, le=10_000, description="Frame rate in Hz.")
    max_linear_acceleration: float | None = Field(
        None, gt=0, le=1000, description="In m/s², also when braking; default: unlimited."
    )
    max_angular_acceleration: float | None = Field(
        None, gt=0, le=10_000, description="In rad/s²; default: unlimited."
    )
    command_latency: float = Field(
        0.0, ge=0, le=5, description="Seconds from a frame until its command takes effect."
    )
    wheelbase: float | None = Field(
        None,
        gt=0,
        le=10,
        description="Metres, for Ackermann steering; default: differential drive.",
    )
    max_steering_degrees: float | None = Field(
        None, ge=1, lt=90, description="The maximum steering angle; required with `wheelbase`."
    )
    min_range: float = Field(0.0, ge=0, description="Reading for 'too close', in metres.")
    max_range: float = Field(5.0, gt=0, le=1000, description="Reading for 'no echo', in metres.")
    no_echo: CommaList[NoEchoValue] = Field(
        (),
        description="The driver's values for 'no echo', besides +inf and values up to twice its "
        "maximum range: numbers, `nan`, or `omitted` for a point omitted from a cloud.",
    )
    cone_degrees: float = Field(15.0, gt=0, le=180, description="Full width of a sensor's cone.")
    message: CaseInsensitive[Literal["range", "scan", "cloud"]] = Field(
        "range", description="`Range`, `LaserScan`, or `PointCloud` and `PointCloud2`."
    )
    topic: TopicName | None = Field(None, description="Topic that all sensors share, if any.")
    sonars: tuple[Sensor, ...] = Field(
        (), max_length=limits.MAX_SENSORS, description="Sensors, in model input order."
    )
    lidar: Lidar | None = Field(None, description="A lidar, in place of `sonars` and `message`.")
    actions: tuple[Action, ...] = Field(
        (), max_length=limits.MAX_ACTIONS, description="The model's output classes."
    )
    rule: Rule = Field((), description="Ground truth for frames without a label.")
    label_topic: TopicName = Field("/ground_truth", description="Topic of the labels.")
    odometry_topic: TopicName = Field("/odom", description="`Odometry`, for goal and velocity.")
    goal_topic: TopicName = Field("/goal_pose", description="The goal, as a `PoseStamped`.")
    velocity_topic: TopicName = Field("/cmd_vel", description="Command topic of the base.")
    velocity_stamped: bool = Field(False, description="The base takes `TwistStamped`, not `Twist`.")
    base_frame: str = Field("base_link", description="The `frame_id` of frames and markers.")

    @model_validator(mode="before")
    @classmethod
    def _set_lidar_defaults(cls, values: Any) -> Any:
        has_lidar = isinstance(values, dict) and values.get("lidar") is not None
        return {"message": "scan", "topic": "/scan"} | values if has_lidar else values

    @field_validator("rule")
    @classmethod
    def _normalize_rule_actions(cls, rule: Rule, info: ValidationInfo) -> Rule:
        names = {normalize_name(a.name): a.name for a in info.data.get("actions", ())}
        for clause in rule:
            if normalize_name(clause.action) not in names:
                raise ValueError(f"'{clause.action}' is not one of the actions {[*names.values()]}")
        return tuple(c.model_copy(update={"action": names[normalize_name(c.action)]}) for c in rule)

    @model_validator(mode="after")
    def _validate_consistency(self) -> "Robot":
        if bool(self.sonars) == bool(self.lidar):
            raise ValueError("expected either `sonars` with at least one sensor, or `lidar`")
        if self.lidar and self.message != "scan":
            raise ValueError(f"message is {self.message}; expected scan, or no key, with `lidar`")
        if (self.wheelbase is None) != (self.max_steering_degrees is None):
            raise ValueError("Ackermann steering: expected both wheelbase and max_steering_degrees")
        if self.min_range >= self.max_range:
            raise ValueError(f"min_range {self.min_range} must be below max_range {self.max_range}")
        if name := _find_duplicate(map(normalize_name, self.action_names)):
            raise ValueError(f"actions: two have the same name, '{name}'; expected unique names")
        if self.message != "range" and not self.topic:
            raise ValueError(f"message: {self.message} requires a 'topic' for all sensors")
        if self.message != "range" and any(sensor.topic for sensor in self.sonars):
            raise ValueError(f"sonars: 'message: {self.message}' allows no per-sensor 'topic'")
        if pair := _find_duplicate(zip(self.topics, self.frame_ids, strict=True)):
            raise ValueError(f"sonars: two have the topic and frame_id {pair}; expected one")
        for clause in self.rule:
            if (number := max(clause.sonars or [0])) > self.sensor_count:
                raise ValueError(f"rule: no sensor {number}; expected 1 to {self.sensor_count}")
            if (clause.sonars is None) != (clause is self.rule[-1]):
                raise ValueError("rule: the last clause, and no other, must have only an action")
        return self

    @property
    def sensors(self) -> tuple[Sensor, ...]:
        """The sonars, or the beams of the lidar, in model input order."""
        return list_beams(self.lidar) if self.lidar else self.sonars

    @property
    def sensor_count(self) -> int:
        return self.lidar.count if self.lidar else len(self.sonars)

    @property
    def is_lidar(self) -> bool:
        """Each sensor is a ray that every wall reflects."""
        is_narrow = self.cone_degrees <= MAX_LIDAR_CONE_DEGREES
        return self.lidar is not None or (self.message == "scan" and is_narrow)

    @property
    def min_turn_radius(self) -> float:
        """In metres; 0 for a differential drive."""
        return (self.wheelbase or 0) / math.tan(math.radians(self.max_steering_degrees or 45))

    @property
    def angles(self) -> FloatArray:
        """(sensor_count,) radians, counter-clockwise from straight ahead."""
        return np.radians([sensor.degrees for sensor in self.sensors])

    @property
    def positions(self) -> FloatArray:
        """(sensor_count, 2) metres ahead and left of the center."""
        # The beams of a scan have one origin, as those of a `lidar` block do.
        distance = 0.0 if self.is_lidar else self.radius
        defaults = distance * np.stack([np.cos(self.angles), np.sin(self.angles)], axis=1)
        return np.array([s.position or xy for s, xy in zip(self.sensors, defaults, strict=True)])

    @property
    def no_echo_values(self) -> frozenset[float]:
        """The finite entries of `no_echo`, rounded to float32 as in a message."""
        values = [float(text) for text in self.no_echo if text != OMITTED_POINT]
        return frozenset(float(np.float32(value)) for value in values if math.isfinite(value))

    @property
    def topics(self) -> tuple[str, ...]:
        """Each sensor's topic. `frame_ids` distinguishes the sensors that share one."""
        sensors = enumerate(self.sensors, 1)
        return tuple(sensor.topic or self.topic or f"/sonar/us{n}" for n, sensor in sensors)

    @property
    def frame_ids(self) -> tuple[str, ...]:
        """Each sensor's `frame_id`."""
        return tuple(sensor.frame_id or f"us{n}" for n, sensor in enumerate(self.sensors, 1))

    @property
    def action_names(self) -> tuple[str, ...]:
        return tuple(action.name for action in self.actions)

    @property
    def velocities(self) -> FloatArray:
        """(action_count, 2) m/s and rad/s."""
        return np.array([[action.linear, action.angular] for action in self.actions])

    def get_action_indices(self, names: Iterable[str]) -> IndexArray:
        """Return the action index of each of `names`, by normalized name; -1 for an empty name."""
        indices = {normalize_name(name): i for i, name in enumerate(self.action_names)} | {"": -1}
        distinct, inverse = np.unique(np.asarray(names, dtype=str), return_inverse=True)
        for name in distinct:
            if normalize_name(name) not in indices:
                raise InputError(
                    f"'{name}' is not an action of {self.name}, which has "
                    f"{', '.join(self.action_names) or 'none'}; set `robot` to the matching file"
                )
        return np.array([indices[normalize_name(name)] for name in distinct], np.intp)[inverse]

    def find_nearest_action(self, linear: Any, angular: Any) -> IndexArray:
        """Return the action nearest to each command (m/s, rad/s), by the speeds of both sides."""
        linear_error = np.asarray(linear)[..., None] - self.velocities[:, 0]
        angular_error = np.asarray(angular)[..., None] - self.velocities[:, 1]
        return np.asarray(np.hypot(linear_error, angular_error * self.radius).argmin(axis=-1))

    def compute_rule_actions(self, ranges: Frames) -> IndexArray:
        """Return the rule's action index for (frame_count, sensor_count) `ranges` in metres."""
        if not self.rule:
            raise InputError(f"the robot file of {self.name} has no 'rule' to label frames with")
        return np.asarray(compute_rule_scores(self.rule, self.action_names, ranges).argmax(axis=1))


def load_robot(robot: str | Path | Robot = DEFAULT_ROBOT) -> Robot:
    """Load a robot file by path, or a built-in robot by name. A `Robot` is returned unchanged."""
    if isinstance(robot, Robot):
        return robot
    path = resolve_config_path(robot, "robots")
    return _read_robot(path.resolve(), path.stat().st_mtime_ns, path.stat().st_size)


@cache
def _read_robot(path: Path, *cache_key: int) -> Robot:
    return read_yaml(path, Robot)
