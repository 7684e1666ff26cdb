"""The parameter `counterexample`, from which every node of a simulated run takes its settings."""

from typing import Any

import numpy as np

from robonav_adv.arrays import Frames, IndexArray
from robonav_adv.errors import InputError
from robonav_adv.evaluation.factories import AttackSetting, build_threat
from robonav_adv.nodes.runtime.options import (
    AttackParameters,
    CounterexampleParameters,
    SimulationOptions,
)
from robonav_adv.results.counterexample_reader import CounterexampleFile
from robonav_adv.robot import Robot
from robonav_adv.robot.spaces import Observation
from robonav_adv.settings import Settings
from robonav_adv.settings_text import format_default

MAX_READING_DIFFERENCE = 0.001
"""Metres. A clean reading this close to the stored one is replaced by the stored attacked one."""


class CounterexampleSource(CounterexampleFile):
    def __init__(self, parameters: CounterexampleParameters) -> None:
        super().__init__(parameters.counterexample or "")
        self.overrides = parameters.overrides

    def merge_settings(
        self, settings_type: type[Settings], values: dict[str, Any]
    ) -> dict[str, Any]:
        """Return the parameter `values`, with the stored settings in place of the defaults.

        A launch file passes every default, so a default overrides only if `overrides` names it.
        """
        fields = SimulationOptions.model_fields

        def is_default(name: str) -> bool:
            if name in self.overrides or name not in fields:
                return False
            return name not in values or values[name] == format_default(fields[name])

        stored = self.build_settings([*filter(is_default, settings_type.model_fields)])
        # The launch file has already decided not to start the filter node.
        if (window := stored.get("filter_window", 1)) != 1:
            raise InputError(f"filter_window is 1; expected {window}, as in {self.path}")
        return values | stored


class StoredErrors:
    """Adds the errors of a counterexample to the readings, within the threat of `settings`."""

    def __init__(
        self,
        file: CounterexampleFile,
        settings: AttackParameters,
        setting: AttackSetting,
        robot: Robot,
    ) -> None:
        self._clean, self._attacked = file.read_frames()
        if (count := self._clean.shape[1]) != robot.sensor_count:
            raise InputError(
                f"robot: {robot.name} has {robot.sensor_count} sensors; expected {count}, "
                f"as in {file.path}"
            )
        self._threat = build_threat(settings, setting.epsilon, robot)
        if not all(stage.uses_epsilon for stage in setting.attack.stages):
            if setting.epsilon != file.details.epsilon:
                raise InputError(
                    f"epsilon: it does not bound the stored errors of {setting.label}; expected "
                    "no value"
                )
            self._threat = self._threat.to_unbounded()

    def attack_frame(self, observation: Observation, frame_numbers: IndexArray) -> Frames:
        """The `Perturbation` of one frame. It changes nothing after the last stored step."""
        clean, (step,) = observation.ranges, frame_numbers
        if step >= len(self._clean):
            return clean
        stored, attacked = self._clean[step], self._attacked[step]
        # The stored values do not pass the rounding errors of the pose on to the policy.
        is_same = np.abs(clean - stored) <= MAX_READING_DIFFERENCE
        return self._threat.project_frames(clean, attacked + np.where(is_same, 0, clean - stored))
