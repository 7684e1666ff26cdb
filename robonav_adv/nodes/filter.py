"""`filter`: a median filter over recent frames for each sensor, as a runtime defense."""

from functools import partial
from typing import Any

from rclpy.publisher import Publisher
from sensor_msgs.msg import LaserScan

from robonav_adv.errors import InputError
from robonav_adv.nodes.runtime import graph
from robonav_adv.nodes.runtime.base import PipelineNode
from robonav_adv.nodes.runtime.options import FilterParameters
from robonav_adv.nodes.runtime.policy_inputs import FrameMessages, subscribe_frames
from robonav_adv.recordings.observation_codec import decode_observations
from robonav_adv.recordings.serialization import NS_PER_SECOND, decode_stamp
from robonav_adv.robot.filters import MedianFilter

FILTER_RESET_TIMEOUT = 30 * NS_PER_SECOND
"""A gap between live frames after which the filter is reset."""


class FilterNode(PipelineNode[FilterParameters]):
    """Filters the attacked and the clean frames, so that both have the same delay.

    In a replay it filters only the clean frames: `attack` publishes the attacked ones filtered.
    """

    Parameters = FilterParameters

    def start_node(self) -> None:
        window = self.settings.filter_window
        if window == 1:
            raise InputError("filter_window is 1; the filter node expects 3 or more")
        self._last_stamps: dict[MedianFilter, int] = {}
        self._episodes: dict[MedianFilter, int] = {}
        self._frame_count = self._pass_frames = 0
        if self.run_type is not graph.RunType.REPLAY:
            self._subscribe_filter(self.attacked_topic)
            self._subscribe_filter(graph.FRAME)
        delay = (window - 1) / 2 / self.robot.rate
        self.log.info(f"A median over {window} frames delays the model input by {delay:.2f} s.")

    def handle_event(self, name: str, values: dict[str, Any]) -> None:
        if name == "source" and self.run_type is graph.RunType.REPLAY and not self._pass_frames:
            self._pass_frames = values["pass_frames"]
            self._subscribe_filter(graph.FRAME)

    def _subscribe_filter(self, topic: str) -> None:
        window = self.settings.filter_window
        output = self.add_publisher(graph.get_model_input_topic(topic, window), LaserScan)
        # A simulated episode starts with an empty window, as in `simulate`.
        episodes = [graph.OBSERVATION] if self.run_type is graph.RunType.SIMULATE else []
        callback = partial(self._filter_frames, MedianFilter(window), output)
        subscribe_frames(self, [topic, *episodes], callback)

    def _filter_frames(
        self, median: MedianFilter, output: Publisher, batch: list[FrameMessages]
    ) -> None:
        for data, observation, _ in batch:
            if observation:
                episode = int(decode_observations([observation]).episodes[0])
                must_reset, self._episodes[median] = episode != self._episodes.get(median), episode
            elif self._pass_frames:
                # As in `evaluate`, a time gap inside the recording does not reset the filter.
                must_reset = self._frame_count % self._pass_frames == 0
                self._frame_count += 1
            else:
                stamp = decode_stamp(data)
                must_reset = stamp - self._last_stamps.get(median, 0) > FILTER_RESET_TIMEOUT
                self._last_stamps[median] = stamp
            if must_reset:
                median.reset_history()
            filtered = median.filter_frames(self.codec.decode_ranges([data]))
            output.publish(self.codec.replace_ranges(data, filtered))
