"""`attack`: perturbs each frame, and publishes a record of the attack that it applied."""

import math
import time
from collections import deque
from itertools import groupby
from typing import Any

import numpy as np
from diagnostic_msgs.msg import DiagnosticArray
from rcl_interfaces.msg import SetParametersResult
from rclpy.parameter import Parameter
from sensor_msgs.msg import LaserScan
from std_msgs.msg import Bool

from robonav_adv.arrays import IndexArray
from robonav_adv.attacks.baselines import NoAttack
from robonav_adv.errors import InputError
from robonav_adv.evaluation import factories
from robonav_adv.evaluation.adaptive_attacker import AdaptiveAttacker
from robonav_adv.evaluation.factories import AttackSetting
from robonav_adv.models.policy import create_policy
from robonav_adv.nodes.runtime import graph, parameters
from robonav_adv.nodes.runtime.backlog import BacklogLimiter
from robonav_adv.nodes.runtime.base import PipelineNode
from robonav_adv.nodes.runtime.counterexample import StoredErrors
from robonav_adv.nodes.runtime.episode_planner import EpisodePlanner, needs_plan
from robonav_adv.nodes.runtime.options import AttackParameters
from robonav_adv.nodes.runtime.policy_inputs import FrameMessages, InputDecoder, subscribe_frames
from robonav_adv.nodes.runtime.scan_publisher import AttackedScanPublisher
from robonav_adv.recordings.observation_codec import decode_observations
from robonav_adv.recordings.serialization import decode_stamp, encode_values
from robonav_adv.simulation.config import DEFAULT_DURATION
from robonav_adv.simulation.pipeline import AttackedFrames, Perturbation, PipelineStep

DEFAULT_STEP_DURATION = 10
"""Seconds per attack and epsilon on a moving robot, unless `step_frames` is set."""
ARMED_TIMEOUT = 0.3
"""Seconds for which a message on `armed` is valid."""
_DISARMED_SETTING = AttackSetting(NoAttack(), 0.0)


class AttackNode(PipelineNode[AttackParameters]):
    """Perturbs each frame. `attack` and `epsilon` can be set while it runs.

    In a replay the attacker has lookahead, as in `evaluate`. This node then also publishes the
    model's filtered input, which a filter on `attacked` could not reproduce.
    """

    Parameters = AttackParameters
    dynamic_parameters = ("attack", "epsilon")

    def start_node(self) -> None:
        settings, window = self.settings, self.settings.filter_window
        (self._driving_model,) = factories.load_models(settings)
        self._model = factories.resolve_attack_model(settings, self._driving_model)
        self._frame_count = self._pass_frames = 0
        self._apply_settings(settings)
        self._attack_setting: AttackSetting | None = None
        self._backlog = BacklogLimiter(None if self.run_type.lossless else settings.max_lag)
        self._armed_until = 0.0
        self._policy = create_policy(self._model, self.robot)
        self._decoder = InputDecoder(self, self._policy)
        self._attacked = self.add_publisher(self.attacked_topic, LaserScan)
        self._scans = AttackedScanPublisher(self) if self.robot.message == "scan" else None
        self._is_replay, self._filtered = self.run_type is graph.RunType.REPLAY, None
        if self._is_replay and window > 1:
            topic = graph.get_model_input_topic(self.attacked_topic, window)
            self._filtered = self.add_publisher(topic, LaserScan)
        self._records = self.add_publisher(graph.ATTACK_RECORD, DiagnosticArray)
        self.add_on_set_parameters_callback(self._update_parameters)
        if self.settings.controller:
            self.create_subscription(Bool, graph.ARMED, self._receive_armed, 1)
        self._stored_errors = self.counterexample and StoredErrors(
            self.counterexample, settings, self._schedule[0], self.robot
        )
        self._planner: EpisodePlanner | None = None
        if not self.run_type.lossless:
            self._subscribe_inputs()

    def handle_event(self, name: str, values: dict[str, Any]) -> None:
        # A replay's frames are numbered within each pass, so its length must be known first.
        if name == "source" and self._is_replay and not self._pass_frames:
            self._pass_frames = values["pass_frames"]
            self._subscribe_inputs()
        if name == "source" and self.run_type is graph.RunType.SIMULATE and not self._planner:
            window, self._total_count = self.settings.filter_window, values["frames"] or math.inf
            self._planner = EpisodePlanner(values["settings"], self._driving_model, window)
            self._start_count, self._waiting_frames = -1, deque[FrameMessages]()
            self.add_timer(0.05, lambda: self._attack_simulated_frames([]))
            subscribe_frames(self, [graph.FRAME, graph.OBSERVATION], self._attack_simulated_frames)

    def _subscribe_inputs(self) -> None:
        topics = (self._scans and self._scans.topics) or self._decoder.topics
        subscribe_frames(self, [graph.FRAME, *topics], self._attack_frames)

    def _apply_settings(self, settings: AttackParameters) -> None:
        if not self.counterexample:
            factories.validate_attacks(settings, self._model)
        self.settings, self._schedule = settings, factories.list_attack_settings(settings)
        self._schedule_start = self._frame_count

    def _update_parameters(self, changes: list[Parameter]) -> SetParametersResult:
        dynamic_changes = (change for change in changes if change.name in self.dynamic_parameters)
        if changed := parameters.get_provided_values(dynamic_changes):
            if self.counterexample:
                return SetParametersResult(successful=False, reason="`counterexample` is set")
            try:
                self._apply_settings(self.Parameters.parse_values(self.provided_values | changed))
            except InputError as error:
                return SetParametersResult(successful=False, reason=str(error))
            self.provided_values |= changed
        return SetParametersResult(successful=True)

    def _receive_armed(self, armed: Bool) -> None:
        self._armed_until = time.monotonic() + ARMED_TIMEOUT if armed.data else 0.0

    @property
    def _step_frames(self) -> float:
        default = self._pass_frames or DEFAULT_STEP_DURATION * self.robot.rate
        return self.settings.step_frames or default

    def _select_setting(self, index: int) -> tuple[int, AttackSetting]:
        """Return the index of the first frame of the pass, and the setting for frame `index`."""
        pass_start = index - index % self._pass_frames if self._pass_frames else 0
        if self.settings.controller and time.monotonic() >= self._armed_until:
            self._schedule_start = index + 1
            return pass_start, _DISARMED_SETTING
        step = (index - self._schedule_start) // self._step_frames
        return pass_start, self._schedule[max(0, min(int(step), len(self._schedule) - 1))]

    def _attack_frames(self, batch: list[FrameMessages]) -> None:
        messages = dict(enumerate(batch, self._frame_count))
        first_retained = self._frame_count + self._backlog.begin_batch(len(batch))
        self._frame_count += len(batch)
        for (pass_start, setting), group in groupby(messages, self._select_setting):
            indices = list(group)
            if setting is not self._attack_setting or indices[0] == pass_start:
                self._switch_setting(setting, starts_pass=indices[0] == pass_start)
            if retained := [index for index in indices if index >= first_retained]:
                frames = [messages[index] for index in retained]
                self._publish_attacked(frames, np.array(retained) - pass_start)
            for index in indices:
                self._publish_record(messages[index], frame=index - pass_start)
        self._backlog.end_batch()

    def _attack_simulated_frames(self, batch: list[FrameMessages]) -> None:
        """Attack each frame once its episode's search, if any, has ended."""
        planner, waiting = self._planner, self._waiting_frames
        assert planner
        waiting += batch
        while waiting:
            index, setting = self._frame_count, self._select_setting(self._frame_count)[1]
            start_count = decode_observations([waiting[0].observation]).episodes[0]
            if start_count != self._start_count:
                self._start_count = start_count
                self._start_episode(planner, setting)
            elif setting is not self._attack_setting and not planner.setting:
                self._switch_setting(setting, starts_pass=False)
            if planner.is_searching:
                return
            messages, self._frame_count = waiting.popleft(), index + 1
            self._publish_attacked([messages], np.array([index]))
            episode = planner.finish_step(
                None if self._stored_errors else self._select_setting(index + 1)[1]
            )
            restart = {} if episode is None else {"next_episode": episode}
            self._publish_record(messages, frame=index, **restart)

    def _start_episode(self, planner: EpisodePlanner, setting: AttackSetting) -> None:
        self._switch_setting(setting, starts_pass=True)
        planner.start_episode()
        plan: Perturbation | None = None
        if errors := self._stored_errors:
            plan = errors.attack_frame
        elif needs_plan(setting):
            max_steps = self.settings.step_frames or DEFAULT_DURATION * self.robot.rate
            if setting is not self._schedule[-1]:
                max_steps = (
                    self._step_frames
                    - (self._frame_count - self._schedule_start) % self._step_frames
                )
            max_steps = math.ceil(min(max_steps, self._total_count - self._frame_count))
            self.log.info(
                f"Planning {setting.label} at {setting.epsilon:g} m for episode {planner.episode}."
            )
            planner.start_search(setting, self._perturbation.attacker, max_steps)
            plan = planner.attack_frame
        if plan:
            self._pipeline = PipelineStep(self._policy, self.settings.filter_window, plan)

    def _publish_record(self, messages: FrameMessages, **values: Any) -> None:
        stamp = decode_stamp(messages.frame)
        self._records.publish(encode_values(stamp, "attack", **values, **self._record))

    def _publish_attacked(self, batch: list[FrameMessages], frame_numbers: IndexArray) -> None:
        for rows, clean, _, is_skipped in self._decoder.decode_segments(batch):
            # `decision` skips the same frames, so the attacker's copy of its state stays exact.
            output = AttackedFrames(clean.ranges, clean.ranges)
            if not is_skipped:
                output = self._pipeline.attack_frames(clean, frame_numbers[rows])
            for messages, ranges, attacked, filtered in zip(
                batch[rows], clean.ranges, *output, strict=True
            ):
                self._attacked.publish(self.codec.replace_ranges(messages.frame, attacked))
                if self._filtered:
                    self._filtered.publish(self.codec.replace_ranges(messages.frame, filtered))
                if self._scans:
                    received = filtered if self.settings.controller else attacked
                    self._scans.publish_scan(messages, ranges, received)

    def _switch_setting(self, setting: AttackSetting, *, starts_pass: bool) -> None:
        transfer, window = self.settings.controller, self.settings.filter_window
        attacker = factories.create_attacker(self.settings, setting, self._model, transfer=transfer)
        if starts_pass:
            self._perturbation = AdaptiveAttacker(attacker, window, lookahead=self._is_replay)
            self._pipeline = PipelineStep(self._policy, window, self._perturbation)
        # Within a pass, the filter's window and the policy's state extend across a change.
        self._perturbation.attacker, self._attack_setting = attacker, setting
        epsilon = "" if setting.epsilon is None else setting.epsilon
        self._record = {"attack": setting.label, "epsilon": epsilon}
