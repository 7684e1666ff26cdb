"""Converts the joined messages of each frame to `FrameOutcomes`."""

import logging
import math
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np

from robonav_adv.evaluation.factories import build_threat, list_attack_settings
from robonav_adv.evaluation.metrics.outcomes import FrameOutcomes, Series, build_outcomes
from robonav_adv.models import Model
from robonav_adv.models.policy import create_policy
from robonav_adv.nodes.runtime import graph
from robonav_adv.nodes.runtime.graph import RunType
from robonav_adv.nodes.runtime.options import MonitorParameters
from robonav_adv.nodes.runtime.timestamp_join import JoinedFrame
from robonav_adv.recordings.frame_codec import FrameCodec
from robonav_adv.recordings.serialization import NS_PER_SECOND, decode_values
from robonav_adv.robot import Robot
from robonav_adv.robot.config import normalize_name
from robonav_adv.robot.spaces import NO_ACTION, DiscreteActionSpace

_KEY_VALUE_TOPICS = (graph.LABEL, graph.ATTACK_RECORD, graph.DECISION, graph.CONTROL)
JOINED_TOPICS = (graph.FRAME, graph.ATTACKED, *_KEY_VALUE_TOPICS)
MAX_CACHED_LABELS = 1000


class _FrameRecord(NamedTuple):
    """`clean` and `attacked` are serialized frames. The defaults describe a lost frame."""

    series: Series
    clean: bytes
    attacked: bytes
    frame: int
    time: float
    labels: int = NO_ACTION
    clean_decision: int = NO_ACTION
    decision: int = NO_ACTION
    latency: float = np.nan
    clean_command: tuple[float, ...] = (np.nan, np.nan)
    command: tuple[float, ...] = (np.nan, np.nan)
    without_goal: bool = False


class FrameRecorder:
    """Assigns each frame to the attack and epsilon that its `attack_record` names."""

    def __init__(
        self, settings: MonitorParameters, robot: Robot, model: Model, run_type: RunType
    ) -> None:
        self._settings, self._robot, self._model, self._run_type = settings, robot, model, run_type
        self._codec = FrameCodec(robot)
        policy = create_policy(model, robot)
        is_discrete = isinstance(policy.action_space, DiscreteActionSpace)
        self._unused_fields = (
            ("clean_command", "command") if is_discrete else ("clean_decision", "decision")
        )
        self._missing_frame = self._codec.encode_frame(0, [np.nan] * robot.sensor_count)
        self._actions = {normalize_name(name): i for i, name in enumerate(robot.action_names)}
        self._label_cache = {"": NO_ACTION}
        first = list_attack_settings(settings)[0]
        # A frame whose attack record was lost is assigned to the latest series.
        self._series = Series(model.name, first.label, first.epsilon)
        self.start_time: float | None = None
        """The time, in seconds, of the first frame."""
        self._next_index: int | None = None
        self._time = 0.0

    def compute_outcomes(self, frames: Sequence[JoinedFrame]) -> Iterator[FrameOutcomes]:
        """Yield the outcomes of `frames`, once for each consecutive group with one series."""
        records = [record for frame in frames for record in self._create_records(frame)]
        for series, group in groupby(records, lambda record: record.series):
            _, clean, attacked, *columns = zip(*group, strict=True)
            ranges, epsilon, robot = self._codec.decode_ranges(clean), series.epsilon, self._robot
            fields = zip(_FrameRecord._fields[3:], map(np.array, columns), strict=True)
            yield build_outcomes(
                series,
                robot,
                clean=ranges,
                attacked=self._codec.decode_ranges(attacked),
                stale=~np.array([self._codec.decode_fresh_mask(data) for data in clean]),
                trained=self._model.metadata.match_training_frames(np.nan_to_num(ranges)),
                threat=None if epsilon is None else build_threat(self._settings, epsilon, robot),
                **{name: array for name, array in fields if name not in self._unused_fields},
            )

    def _create_records(self, frame: JoinedFrame) -> Iterator[_FrameRecord]:
        messages, missing = frame.messages, self._missing_frame
        label, attack, decision, control = (
            decode_values(messages[t])[1] if t in messages else {} for t in _KEY_VALUE_TOPICS
        )
        index = int(label.get("frame", self._next_index or 0))
        # Frames that the sonar node counted, and of which no message arrived.
        for lost_index in range(index if self._next_index is None else self._next_index, index):
            yield _FrameRecord(self._series, missing, missing, lost_index, self._time)
        self._next_index = index + 1
        if attack:
            epsilon = float(attack["epsilon"]) if attack["epsilon"] else None
            self._series = Series(self._model.name, attack["attack"], epsilon)
            if self._run_type.lossless:
                index = int(attack["frame"])
        sent = float(label.get("sent", "nan"))
        # A real robot's stamps may be zero, or loop.
        seconds = sent if self._run_type is RunType.LIVE else frame.stamp / NS_PER_SECOND
        if not math.isnan(seconds):
            if self.start_time is None or index == 0:
                self.start_time = seconds
            self._time = seconds - self.start_time
        is_attacked = graph.ATTACKED in messages and attack
        yield _FrameRecord(
            self._series,
            messages.get(graph.FRAME, missing),
            messages.get(graph.ATTACKED, missing),
            index,
            self._time,
            self._get_action_index(label.get("label", "")),
            self._get_action_index(control.get("action", "")),
            self._get_action_index(decision.get("action", "")) if is_attacked else NO_ACTION,
            float(decision.get("sent", "nan")) - sent,
            _parse_command(control),
            _parse_command(decision if is_attacked else {}),
            "idle" in control or "idle" in decision,
        )

    def _get_action_index(self, name: str) -> int:
        if name in self._label_cache:
            return self._label_cache[name]
        action = self._actions.get(normalize_name(name), NO_ACTION)
        if len(self._label_cache) < MAX_CACHED_LABELS:
            self._label_cache[name] = action
            if action == NO_ACTION:
                message = "The label %r is not an action of %s; its frames count as unlabeled."
                logging.getLogger(__name__).warning(message, name[:80], self._robot.name)
        return action


def _parse_command(values: dict[str, str]) -> tuple[float, ...]:
    """Return a decision's m/s and rad/s; NaN if it is missing."""
    return float(values.get("linear", "nan")), float(values.get("angular", "nan"))
