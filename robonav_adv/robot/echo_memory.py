"""Recent echoes of a robot's range sensors, tracked in an odometry frame by dead reckoning."""

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from robonav_adv.arrays import BoolArray, FloatArray
from robonav_adv.robot.actuation import get_worst_braking
from robonav_adv.robot.beam_layout import BeamLayout
from robonav_adv.robot.config import Robot
from robonav_adv.robot.kinematics import integrate_poses

POINTS_PER_ECHO = 17
MAX_POINTS_PER_FRAME = 3072
"""Reduces the points per echo for large sensor arrays, whose cones are narrow or overlap."""
MAX_PAST_ECHOES = 512
"""Capacity in addition to each sensor's latest echo. The most distant echoes are evicted."""
MATCH_TOLERANCE = 0.03
"""Metres between two arcs that can be echoes of one static obstacle."""
MAX_OBSTACLE_SPEED = 1.5
"""m/s up to which an obstacle is tracked between consecutive frames: a walking person."""
MAX_EXTRA_TRAVEL = 1.0
"""An echo expires after the robot has travelled its range plus this distance in metres."""
ABSENCE_TIMEOUT = 2.0
"""Seconds of readings after which an echo that a stationary robot lost is discarded."""
MIN_OBSTACLE_WIDTH = 0.02
"""Metres. Lidar beams that are closer together than this prove that the space between is free."""
DETECTION_DISTANCE = 1.0
"""Metres. A lidar that resolves an obstacle at this distance detects it again on its approach."""
_ECHO_FIELDS = [
    *((name, float) for name in ("range", "odometer", "speed", "absence_time")),
    ("sensor", np.intp),
    ("is_latest", bool),
    ("is_stationary", bool),
]


class EchoMemory:
    """Stores each echo as an arc across its sensor's cone, since the bearing is unknown.

    A smooth edge or a thin leg returns an echo from few poses, so neither a missing echo nor a
    more distant one proves free space. An echo is discarded only if:

    - a later echo can come from the same obstacle, and replaces it;
    - it disappears while the robot is stationary, so the obstacle has moved;
    - it lies between two valid lidar beams that leave no room for an obstacle;
    - the robot has travelled past it, or the capacity is exceeded.
    """

    def __init__(self, robot: Robot) -> None:
        self._robot = robot
        self.reaction_time, self.deceleration = get_worst_braking(robot)
        point_count = min(POINTS_PER_ECHO, max(3, MAX_POINTS_PER_FRAME // robot.sensor_count))
        self.beams = BeamLayout(robot) if robot.is_lidar else None
        # A beam represents the sector up to its neighbors, whose readings may be pooled into it.
        cone = self.beams.spacing if self.beams else np.radians(robot.cone_degrees)
        offsets = cone * np.linspace(-0.5, 0.5, point_count)
        self._angular_step = offsets[1] - offsets[0]
        # Points in the plane are complex numbers x + iy.
        self._directions = np.exp(1j * (robot.angles[:, None] + offsets))
        self._origins = robot.positions @ np.array([[1], [1j]])
        self._echoes = np.zeros(0, [("points", complex, (point_count,)), *_ECHO_FIELDS])
        self._pose: FloatArray = np.zeros(3)
        self._odometer = self._frame_interval = 0.0
        # The speed of a base that brakes slowly, and the seconds until it has certainly stopped.
        self._speed = self._settling_time = 0.0

    def __len__(self) -> int:
        return len(self._echoes)

    def move_robot(self, linear: float, angular: float, duration: float) -> None:
        """Integrate a command of `linear` m/s and `angular` rad/s over `duration` seconds."""
        self._frame_interval += duration
        self._settling_time = max(0.0, self._settling_time - duration)
        rim_speed = abs(linear) + abs(angular) * self._robot.radius
        if rim_speed and duration:
            self._pose = integrate_poses(self._pose, linear, angular, duration)
            self._odometer += abs(linear) * duration
            self._echoes["is_stationary"] = False
            stopping_time = self.reaction_time + rim_speed / self.deceleration
            self._settling_time = max(self._settling_time, stopping_time)
        self._speed = max(abs(linear), self._speed - self.deceleration * duration)

    def add_frame(self, ranges: FloatArray, fresh: BoolArray) -> None:
        """Add (sensor_count,) `ranges` in metres. A reading whose `fresh` is False is ignored."""
        fresh = fresh & ~np.isnan(ranges)
        new_echoes = self._build_echoes(ranges, fresh)
        if self.beams:
            self._echoes = self._echoes[~self._find_scanned_echoes(self.beams, fresh)]
        echoes = self._echoes
        is_observed = fresh[echoes["sensor"]]
        echoes["absence_time"] += self._frame_interval * (is_observed & echoes["is_stationary"])
        discard = echoes["absence_time"] > ABSENCE_TIMEOUT
        discard |= self._odometer - echoes["odometer"] > echoes["range"] + MAX_EXTRA_TRAVEL
        discard |= is_observed & self._match_echoes(new_echoes)
        echoes["is_latest"] &= ~is_observed
        self._echoes = np.concatenate([self._evict_echoes(echoes[~discard]), new_echoes])
        self._frame_interval = 0.0

    def get_echoes(self) -> tuple[NDArray[np.complex128], FloatArray]:
        """Return (echo_count, point_count) arcs in the robot frame, and the m/s at each echo."""
        x, y, heading = self._pose
        points = (self._echoes["points"] - complex(x, y)) * np.exp(-1j * heading)
        return points, self._echoes["speed"]

    def _build_echoes(self, ranges: FloatArray, fresh: BoolArray) -> np.ndarray:
        sensors = np.flatnonzero(fresh & (ranges < self._robot.max_range))
        # A reading of `min_range` means that the obstacle is at that distance or nearer.
        # A lidar is inside the body, where a point would lie in no direction of travel.
        nearest = self._robot.radius if self.beams else 0
        distances = np.where(ranges[sensors] <= self._robot.min_range, nearest, ranges[sensors])
        points = self._origins[sensors] + distances[:, None] * self._directions[sensors]
        x, y, heading = self._pose
        echoes = np.zeros(len(sensors), self._echoes.dtype)
        echoes["points"] = points * np.exp(1j * heading) + complex(x, y)
        echoes["sensor"], echoes["range"] = sensors, distances
        echoes["odometer"], echoes["speed"] = self._odometer, self._speed
        echoes["is_latest"], echoes["is_stationary"] = True, not self._settling_time
        return echoes

    def _find_scanned_echoes(self, beams: BeamLayout, fresh: BoolArray) -> BoolArray:
        """Return the mask of stored echoes whose obstacle the `fresh` beams cannot have missed."""
        points = self.get_echoes()[0]
        rays = points[:, points.shape[1] // 2] - self._origins.mean()
        distances = np.abs(rays)
        is_resolved = (
            np.minimum(distances, DETECTION_DISTANCE) * beams.spacing <= MIN_OBSTACLE_WIDTH
        )
        is_resolved &= distances > self._robot.min_range
        return np.asarray(is_resolved & beams.find_covered_bearings(np.angle(rays), fresh))

    def _match_echoes(self, new_echoes: np.ndarray) -> BoolArray:
        """Return the mask of stored echoes whose obstacle can have caused one of `new_echoes`."""
        echoes = self._echoes
        if not len(echoes) or not len(new_echoes):
            return np.zeros(len(echoes), bool)
        tolerances = MATCH_TOLERANCE + echoes["range"] * self._angular_step / 2
        obstacle_travel = MAX_OBSTACLE_SPEED * min(self._frame_interval, 1 / self._robot.rate)
        tolerances += obstacle_travel * echoes["is_latest"]
        # Duplicate points, as from a covered lidar, would make the query quadratic.
        new_points = np.unique(new_echoes["points"])
        tree = KDTree(new_points.view(float).reshape(-1, 2), balanced_tree=False)
        points = echoes["points"].ravel().view(float).reshape(len(echoes), -1, 2)
        distances = tree.query(points, distance_upper_bound=tolerances.max())[0].min(axis=1)
        # A new echo at an unchanged pose comes from a moving obstacle, such as the operator. It
        # must not replace an echo that was lost while the robot drove.
        is_replaceable = echoes["is_latest"] | echoes["is_stationary"] | (self._settling_time > 0)
        return np.asarray(is_replaceable & (distances < tolerances))

    def _evict_echoes(self, echoes: np.ndarray) -> np.ndarray:
        excess_count = np.count_nonzero(~echoes["is_latest"]) - MAX_PAST_ECHOES
        if excess_count <= 0:
            return echoes
        distances = np.abs(echoes["points"] - complex(*self._pose[:2])).min(axis=1)
        distances[echoes["is_latest"]] = -1
        return echoes[np.argsort(distances)[:-excess_count]]
