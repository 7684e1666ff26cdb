"""Limits the frame rate of `replay` and `simulator`."""

import time
from collections.abc import Callable
from typing import Any

from std_msgs.msg import UInt64

from robonav_adv.errors import InputError
from robonav_adv.nodes.runtime import graph
from robonav_adv.nodes.runtime.base import TRANSIENT_LOCAL_QOS, PipelineNode

STALL_TIMEOUT = 30
_PUBLISHER_NODES = {
    graph.FRAME: "sonar",
    graph.ATTACKED: "attack",
    graph.DECISION: "decision",
    graph.CONTROL: "control",
    graph.PROGRESS: "monitor",
}


class RateLimiter:
    """Schedules frames, and ends a stalled run whose pipeline lacks a node."""

    def __init__(
        self, node: PipelineNode[Any], rate: float | None, on_progress: Callable[[int], None]
    ) -> None:
        """`rate` is a multiple of real time; with None, every frame is due immediately.

        `on_progress` receives the number of frames that the monitor has joined.
        """
        self._node, self._rate = node, rate
        self._start_time: float | None = None
        self._last_poll_time = time.monotonic()
        qos = TRANSIENT_LOCAL_QOS
        node.create_subscription(UInt64, graph.PROGRESS, lambda count: on_progress(count.data), qos)
        node.add_timer(1.0, self._check_pipeline)

    def is_due(self, frame_time: float) -> bool:
        """Return whether the frame at `frame_time` seconds of the source may be published."""
        self._last_poll_time = now = time.monotonic()
        if self._rate is None:
            return True
        # After a delay, continue at `rate` instead of publishing a burst.
        if self._start_time is None or now - self._start_time - frame_time / self._rate > 0.1:
            self._start_time = now - frame_time / self._rate
        return now - self._start_time >= frame_time / self._rate

    def _check_pipeline(self) -> None:
        if time.monotonic() - self._last_poll_time > STALL_TIMEOUT:
            for topic, name in _PUBLISHER_NODES.items():
                if not self._node.count_publishers(self._node.resolve_topic_name(topic)):
                    raise InputError(f"{topic} has no publisher; expected a {name} node")
