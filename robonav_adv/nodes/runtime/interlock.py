"""The safety checks between a decision and the velocity topic."""

import math
from collections import OrderedDict, deque
from typing import NamedTuple

import numpy as np

from robonav_adv.arrays import BoolArray, Frames
from robonav_adv.nodes.runtime.graph import INPUT_TIMEOUT
from robonav_adv.nodes.runtime.options import DEFAULT_SPEED_LIMITS, DriveParameters
from robonav_adv.nodes.runtime.shield_stream import ShieldStream
from robonav_adv.recordings.serialization import NS_PER_SECOND
from robonav_adv.robot import Robot
from robonav_adv.robot.beam_layout import BeamLayout, find_blind_sensor
from robonav_adv.robot.collision_guard import CollisionGuard

COLLISION_AHEAD = "the guard predicts a collision"


class VelocityCommand(NamedTuple):
    linear: float
    angular: float


STOP_COMMAND = VelocityCommand(0.0, 0.0)


class RealTimeFactor:
    """Estimates the robot's seconds per steady-clock second, which is below 1 in a slow Gazebo."""

    MIN_INTERVALS, MAX_INTERVALS = 4, 32

    def __init__(self, frame_rate: float) -> None:
        self.value = 1.0
        self._frame_rate = frame_rate
        self._previous_frame: tuple[int, float] | None = None
        self._intervals: deque[tuple[float, float]] = deque(maxlen=self.MAX_INTERVALS)

    def add_frame(self, stamp: int, now: float) -> None:
        """Update `value` from a frame's `stamp` in nanoseconds and its arrival time `now`."""
        previous_stamp, previous_time = self._previous_frame or (stamp, now)
        self._previous_frame = stamp, now
        stamp_interval = (stamp - previous_stamp) / NS_PER_SECOND
        # Stamps that are zero, repeat or jump do not measure time.
        if 0.5 <= stamp_interval * self._frame_rate <= 2.5:
            self._intervals.append((stamp_interval, now - previous_time))
        if len(self._intervals) >= self.MIN_INTERVALS:
            stamp_duration, steady_duration = map(sum, zip(*self._intervals, strict=True))
            # Frames that arrive in one batch have no interval on the steady clock.
            self.value = stamp_duration / max(steady_duration, stamp_duration / 4)


class Interlock:
    """Holds the latest unattacked frame and the latest command. Times are on the steady clock."""

    def __init__(self, robot: Robot, settings: DriveParameters, lockstep: bool = False) -> None:
        """With `lockstep` the robot advances by one frame per command, and nothing times out."""
        self._robot = robot
        # The built-in simulator executes the model's commands unchanged, as `simulate` does.
        defaults = (math.inf, math.inf) if lockstep else DEFAULT_SPEED_LIMITS
        self._limits = VelocityCommand(
            settings.max_linear or defaults[0], settings.max_angular or defaults[1]
        )
        self._timeout = math.inf if lockstep else INPUT_TIMEOUT
        self._guard = CollisionGuard(robot) if settings.guard else None
        shield = settings.create_shield(robot, has_reserve=not lockstep)
        self.shield = shield and ShieldStream(robot, shield, lockstep=lockstep)
        self._attacked_stamp = -1 if shield else math.inf
        self._beams = BeamLayout(robot) if robot.is_lidar else None
        self._real_time_factor = RealTimeFactor(robot.rate)
        self._arrival_times: OrderedDict[int, float] = OrderedDict()
        self._frame: tuple[Frames, BoolArray] | None = None
        self._reading_times = np.full(robot.sensor_count, -math.inf)
        self.frame_stamp = 0
        self.command = self._published_command = STOP_COMMAND
        self._decision: tuple[int, float, VelocityCommand] | None = None
        self._command_input_time = -math.inf
        self.has_odometry = True
        """False if the latest decision lacked the odometry that its policy requires."""
        self._integrated_until: float | None = None

    def record_frame(self, stamp: int, ranges: Frames, fresh_mask: BoolArray, now: float) -> None:
        """Record an unattacked frame: (sensor_count,) `ranges` in metres, received at `now`."""
        self.frame_stamp, self._frame = stamp, (ranges, fresh_mask)
        self._reading_times[fresh_mask] = now
        self._arrival_times[stamp] = now
        if len(self._arrival_times) > 4096:
            self._arrival_times.popitem(last=False)
        if math.isfinite(self._timeout):
            self._real_time_factor.add_frame(stamp, now)
        if self._guard:
            if math.isfinite(self._timeout):
                self._integrate_command(self._guard, now)
            self._guard.add_frame(ranges, fresh_mask)

    def record_attacked_frame(
        self, stamp: int, ranges: Frames, fresh_mask: BoolArray, now: float
    ) -> None:
        """Record an attacked frame, which is all that the shield sees."""
        assert self.shield
        self._attacked_stamp = stamp
        self.shield.add_frame(ranges, fresh_mask, now, self._real_time_factor.value)

    def record_decision(self, stamp: int, command: VelocityCommand, now: float) -> None:
        """Record the `command` for the frame with `stamp`, received at `now`."""
        self._decision = stamp, now, command

    def apply_decision(self) -> bool:
        """Set `command` from the latest decision if its frame has arrived; return whether so."""
        if self._decision is None or self._decision[0] not in self._arrival_times:
            return False
        stamp, decision_time, (linear, angular) = self._decision
        if self._attacked_stamp < stamp:
            return False
        self._command_input_time = min(self._arrival_times[stamp], decision_time)
        self._decision, limits = None, self._limits
        # One factor for both components preserves the curvature.
        excess = max(1, abs(linear) / limits.linear, abs(angular) / limits.angular)
        self.command = VelocityCommand(linear / excess, angular / excess)
        # A command that is not finite remains a reason to stop.
        if self.shield and all(map(math.isfinite, requested := self.command)):
            self.command = VelocityCommand(*self.shield.select_command(requested))
            self.shield.count_command(requested, self.command)
        return True

    def record_command(self, command: VelocityCommand, now: float) -> None:
        """Record that `command` was published at steady time `now`. Call it for stops too."""
        if self._guard and math.isfinite(self._timeout):
            self._integrate_command(self._guard, now)
        elif self._guard:
            # The built-in simulator advances by one frame period for each command.
            self._guard.memory.move_robot(*command, 1 / self._robot.rate)
        if self.shield:
            self.shield.record_command(command, now)
        self._published_command = command

    def reset_guard(self, stop: bool = False) -> None:
        """Discard all echoes except those of the latest frame, as after relocating the robot.

        `stop` also discards the command, which was chosen at the previous location.
        """
        if stop:
            self.command = STOP_COMMAND
        if self.shield:
            self.shield.reset_state()
        if self._guard:
            self._guard = CollisionGuard(self._robot)
            if self._frame:
                self._guard.add_frame(*self._frame)

    def _integrate_command(self, guard: CollisionGuard, now: float) -> None:
        """Move the robot in `guard` by the published command, up to steady time `now`."""
        start_time = now if self._integrated_until is None else self._integrated_until
        self._integrated_until = max(now, start_time)
        duration = (self._integrated_until - start_time) * self._real_time_factor.value
        guard.memory.move_robot(*self._published_command, duration)

    def find_stop_reason(self, now: float) -> str | None:
        """Return why the robot must not move at `now`, or None."""
        if self._frame is None or now - self._arrival_times[self.frame_stamp] > self._timeout:
            return "sensor frames are missing or late"
        # A frame marks both a timed-out and an invalid reading as stale.
        is_valid = now - self._reading_times <= self._timeout
        if (index := find_blind_sensor(self._beams, is_valid, self.command.linear)) is not None:
            return f"sensor {index + 1} has no recent valid reading"
        if self._command_input_time == -math.inf or now - self._command_input_time > self._timeout:
            return "decisions are missing or late"
        if not self.has_odometry:
            return f"odometry on {self._robot.odometry_topic} is missing, late or not finite"
        if not all(map(math.isfinite, self.command)):
            return "the velocity command is not finite"
        if self._guard and self._guard.predict_collision(*self.command):
            return COLLISION_AHEAD
        return None
