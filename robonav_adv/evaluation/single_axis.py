"""The worst change of a continuous policy's linear and angular velocity, each on its own.

An attacked stream has one frame per step, which is a compromise between the two axes. These
probes attack each clean frame once for every target direction, without advancing the policy.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from robonav_adv.arrays import FloatArray, IndexArray
from robonav_adv.attacks.streaming import StreamingAttacker
from robonav_adv.evaluation.metrics.deviation import DeviationHistogram
from robonav_adv.evaluation.metrics.outcomes import FrameOutcomes, Series
from robonav_adv.models import Model
from robonav_adv.models.objectives_velocity import TARGET_DIRECTIONS
from robonav_adv.models.policy_files.policy import PolicyModel
from robonav_adv.robot.filters import MedianFilter
from robonav_adv.robot.spaces import Observation
from robonav_adv.simulation.pipeline import PipelineStep

ProbeCallback = Callable[[FrameOutcomes, FloatArray], None]
"""Receives a batch of outcomes, and the result of `SingleAxisProber.probe_frames` for it."""


class SingleAxisDeviations:
    """For each series, the per-frame maximum over the attacked stream and the probes."""

    def __init__(self) -> None:
        self._histograms: dict[Series, list[DeviationHistogram]] = {}

    def add_probes(self, outcomes: FrameOutcomes, deviations: FloatArray) -> None:
        """The `ProbeCallback`. `deviations` is (frames, 2) m/s and rad/s."""
        worst = np.maximum(np.abs(outcomes.command - outcomes.clean_command), deviations)
        pair = [DeviationHistogram(), DeviationHistogram()]
        for axis, histogram in enumerate(self._histograms.setdefault(outcomes.series, pair)):
            histogram.add_values(worst[np.isfinite(worst[:, axis]), axis])

    def build_summary(self) -> dict[str, Any]:
        """Return the key `single_axis` of a summary, or no key if no series was probed."""
        rows = [
            series._asdict()
            | {"linear_deviation": linear.compute_statistics()}
            | {"angular_deviation": angular.compute_statistics()}
            for series, (linear, angular) in self._histograms.items()
        ]
        return {"single_axis": rows} if rows else {}


class SingleAxisProber:
    """Follows the clean stream of the continuous `model`, and of the attacker's model."""

    def __init__(self, model: PolicyModel, attack_model: PolicyModel, filter_window: int) -> None:
        self._filter = MedianFilter(filter_window)
        self._policies = list(dict.fromkeys([model.policy, attack_model.policy]))
        self._pipelines = [PipelineStep(policy) for policy in self._policies]

    @classmethod
    def create_prober(
        cls, model: Model, attack_model: Model, filter_window: int
    ) -> "SingleAxisProber | None":
        """Return None unless both models are continuous policies."""
        if isinstance(model, PolicyModel) and isinstance(attack_model, PolicyModel):
            is_continuous = not model.classes and not attack_model.classes
            return cls(model, attack_model, filter_window) if is_continuous else None
        return None

    def add_frames(self, clean: Observation, frame_numbers: IndexArray) -> None:
        """Advance the clean stream by `clean`, which the next probes attack."""
        clean = clean._replace(ranges=self._filter.filter_frames(clean.ranges))
        self._ranges, self._frame_numbers = clean.ranges, frame_numbers
        self._models = [
            policy.bind_observation(clean, pipeline.record_policy_states(clean))
            for policy, pipeline in zip(self._policies, self._pipelines, strict=True)
        ]

    def probe_frames(self, attacker: StreamingAttacker) -> FloatArray:
        """Return the largest (frames, 2) change in m/s and rad/s over the target directions."""
        model, space = self._models[0], self._policies[0].action_space
        clean = space.to_velocity(model.compute_scores(self._ranges))
        worst = np.zeros_like(clean)
        for target in TARGET_DIRECTIONS:
            attacked = attacker.attack(
                self._models[-1],
                self._ranges,
                attacker.threat.model_copy(update={"target": target}),
                seed=attacker.seed,
                frame_numbers=self._frame_numbers,
                robot=attacker.robot,
            )
            command = space.to_velocity(model.compute_scores(attacked.ranges))
            worst = np.maximum(worst, np.abs(command - clean))
        return worst
