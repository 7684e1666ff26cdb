"""Joins the messages of a frame by their stamp, in any order of arrival."""

import heapq
from collections.abc import Iterable, Iterator
from typing import NamedTuple


class JoinedFrame(NamedTuple):
    stamp: int
    first_arrival_time: float
    messages: dict[str, bytes]
    """Topic → message. A lost frame lacks some."""


class TimestampJoin:
    """Yields frames in stamp order, once each is complete or can no longer be completed.

    Each topic delivers in order, so a topic that has passed a stamp will never deliver it.
    """

    def __init__(self, topics: Iterable[str]) -> None:
        self._latest_stamps = dict.fromkeys(topics, -1)
        self._pending: dict[int, JoinedFrame] = {}
        self._stamp_heap: list[int] = []
        self._last_popped_stamp = -1

    @property
    def all_topics_received(self) -> bool:
        return min(self._latest_stamps.values()) >= 0

    def add_message(self, topic: str, stamp: int, data: bytes, now: float) -> None:
        """Store `data`, received at `now`. A second message with the same `stamp` is ignored."""
        self._latest_stamps[topic] = stamp
        if stamp > self._last_popped_stamp:
            if stamp not in self._pending:
                self._pending[stamp] = JoinedFrame(stamp, now, {})
                heapq.heappush(self._stamp_heap, stamp)
            self._pending[stamp].messages.setdefault(topic, data)

    def pop_frames(self, received_before: float = float("-inf")) -> Iterator[JoinedFrame]:
        """Yield the finished frames, and those whose first message was `received_before`."""
        watermark = min(self._latest_stamps.values())
        while self._stamp_heap and (
            self._stamp_heap[0] <= watermark
            or self._pending[self._stamp_heap[0]].first_arrival_time < received_before
        ):
            self._last_popped_stamp = heapq.heappop(self._stamp_heap)
            yield self._pending.pop(self._last_popped_stamp)
