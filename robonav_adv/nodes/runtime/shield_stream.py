"""The shield of one robot whose frames and commands arrive independently."""

import numpy as np

from robonav_adv.arrays import BoolArray, Frames
from robonav_adv.robot import Robot
from robonav_adv.robot.beam_layout import BeamLayout, find_blind_sensor
from robonav_adv.simulation.shield import Shield

Command = tuple[float, float]
"""m/s and rad/s."""


class ShieldStream:
    """Dead-reckons from the published commands. Times are seconds on the steady clock.

    With `lockstep`, the robot advances by one frame period for each command.
    """

    def __init__(self, robot: Robot, shield: Shield, *, lockstep: bool = False) -> None:
        self._robot, self._shield, self._lockstep = robot, shield, lockstep
        self._beams = BeamLayout(robot) if robot.is_lidar else None
        self._state = shield.create_state(1)
        self._ranges = np.full((1, robot.sensor_count), np.nan)
        self._is_fresh = np.zeros(robot.sensor_count, bool)
        self._published, self._command_integral = np.zeros((2, 1, 2))
        self._frame_time: float | None = None
        self._integrated_until = 0.0
        self.command_count = self.intervention_count = 0

    def add_frame(
        self, ranges: Frames, is_fresh: BoolArray, now: float, real_time_factor: float = 1.0
    ) -> None:
        """Add (sensor_count,) `ranges` in metres. Those outside `is_fresh` measure nothing."""
        # A lidar that is blind to one side may still drive away from that side.
        self._ranges = np.where(is_fresh, ranges, 0 if self._beams else np.nan)[None]
        self._is_fresh = is_fresh
        if self._lockstep:
            return
        self._integrate_command(now)
        if self._frame_time is not None and (duration := now - self._frame_time) > 0:
            period_count = duration * real_time_factor * self._robot.rate
            mean_command = self._command_integral / duration
            self._state = self._shield.advance_state(self._state, mean_command, period_count)
        self._frame_time, self._command_integral = now, np.zeros((1, 2))
        # A frame for which no command arrives is remembered too.
        _, state = self._shield.select_commands(self._state, self._ranges, np.zeros((1, 2)))
        self._state = self._state._replace(limits=state.limits)

    def find_blind_sensor(self, linear: float) -> int | None:
        """Return the index of a sensor without a reading that prevents driving at `linear` m/s."""
        return find_blind_sensor(self._beams, self._is_fresh, linear)

    def select_command(self, command: Command) -> Command:
        """Return the safe command for the latest frame."""
        if self.find_blind_sensor(command[0]) is not None:
            return 0.0, 0.0
        (safe,), self._state = self._shield.select_commands(self._state, self._ranges, [command])
        return float(safe[0]), float(safe[1])

    def count_command(self, requested: Command, safe: Command) -> None:
        self.command_count += 1
        self.intervention_count += requested != safe

    def get_counts(self) -> dict[str, int]:
        return {"commands": self.command_count, "interventions": self.intervention_count}

    def record_command(self, command: Command, now: float) -> None:
        """Record that `command` was published. Call it for stops too."""
        self._integrate_command(now)
        self._published = np.array([command], float)
        if self._lockstep:
            self._state = self._shield.advance_state(self._state, self._published)

    def reset_state(self) -> None:
        """Discard the memory and the motion, as after relocating the robot."""
        self._state = self._shield.create_state(1)

    def _integrate_command(self, now: float) -> None:
        self._command_integral += self._published * (now - self._integrated_until)
        self._integrated_until = now
