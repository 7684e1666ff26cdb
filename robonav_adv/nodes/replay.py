"""`replay`: publishes a table or bag as readings, odometry, goal and ground truth."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from robonav_adv.evaluation.config import serialize_settings
from robonav_adv.evaluation.factories import list_attack_settings
from robonav_adv.evaluation.open_loop import validate_recording
from robonav_adv.nodes.runtime import graph
from robonav_adv.nodes.runtime.base import PipelineNode
from robonav_adv.nodes.runtime.options import ReplayParameters
from robonav_adv.nodes.runtime.rate_limiter import RateLimiter
from robonav_adv.nodes.runtime.source_publishers import SourcePublishers, load_policy_models
from robonav_adv.recordings.bags.navigation import encode_navigation
from robonav_adv.recordings.encoders import encode_goal
from robonav_adv.recordings.serialization import NS_PER_SECOND
from robonav_adv.recordings.write import compute_frame_stamps

MAX_PENDING_FRAMES = 96
"""Published frames that the monitor has not yet joined. Below `QUEUE_DEPTH`, so none is lost."""
_RECORDED_SETTINGS = ("robot", "unit", "label_codes", "rate", "attack")


class ReplayNode(PipelineNode[ReplayParameters]):
    """Plays the recording once per attack and epsilon, at most as fast as the monitor joins it."""

    Parameters = ReplayParameters
    required_run_type = graph.RunType.REPLAY

    def start_node(self) -> None:
        settings = self.settings
        self._recording = settings.load_recording(settings.recording)
        for model in load_policy_models(self, *settings.model, settings.attack_model):
            validate_recording(self._recording, self.robot, model)
        self._stamps = compute_frame_stamps(self._recording, self.robot)
        pass_count = 1 if settings.step_frames else len(list_attack_settings(settings))
        self._total_count = pass_count * len(self._recording)
        self._sent_count, self._frame_limit = 0, 0
        self._source = SourcePublishers(self)
        self._episode = -1
        self._rate_limiter = RateLimiter(self, settings.rate, self._receive_progress)
        if settings.rate:
            self.add_timer(0.01, self._publish_frames)
        values = serialize_settings(settings)
        self.publish_event(
            "source",
            frames=self._total_count,
            pass_frames=len(self._recording),
            recording=self._recording.name,
            settings={name: values[name] for name in _RECORDED_SETTINGS},
        )

    def _receive_progress(self, joined_count: int) -> None:
        # The first frame is published alone, so that discovery completes before any burst.
        frame_limit = joined_count + MAX_PENDING_FRAMES if joined_count else 1
        self._frame_limit = min(frame_limit, self._total_count)
        self._publish_frames()

    def _publish_frames(self) -> None:
        recording, duration = self._recording, self._stamps[-1]
        while self._sent_count < self._frame_limit:
            pass_index, frame = divmod(self._sent_count, len(recording))
            frame_time = (pass_index * duration + self._stamps[frame]) / NS_PER_SECOND
            if not self._rate_limiter.is_due(frame_time):
                return
            stamp = pass_index * (duration + NS_PER_SECOND) + self._stamps[frame]
            label = "" if recording.labels is None else recording.labels[frame]
            starts = recording.episode_starts
            self._episode += frame == 0 or (starts is not None and bool(starts[frame]))
            if frame == 0:
                self._navigation = self._encode_navigation(stamp)
            self._source.publish_navigation(stamp, *next(self._navigation))
            stale = () if recording.stale is None else recording.stale[frame].tolist()
            ranges = recording.ranges[frame].tolist()
            self._source.publish_frame(stamp, self._episode, ranges, stale, label)
            self._sent_count += 1

    def _encode_navigation(self, first_stamp: int) -> Iterator[tuple[bytes | None, bytes | None]]:
        """Yield each frame's goal and odometry, for the pass that starts at `first_stamp`."""
        recording = self._recording
        if recording.goals is not None and recording.velocities is None:
            # The goal is sent through odometry. `validate_recording` shows that no model reads 0.
            recording = replace(recording, velocities=np.zeros_like(recording.goals))
        stamps = [first_stamp + stamp - self._stamps[0] for stamp in self._stamps]
        messages = encode_navigation(recording, self.robot, stamps)
        goal, odometry = next(messages)
        if goal is None and recording.goals is not None:
            # Cancels the last goal of the previous pass.
            goal = encode_goal(first_stamp, (np.nan, np.nan))
        yield goal, odometry
        yield from messages
