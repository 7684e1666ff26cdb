"""Matching of label messages to frames."""

from collections import OrderedDict, deque
from collections.abc import Sequence
from typing import Generic, TypeVar

from robonav_adv.recordings.serialization import DECODE_ERRORS, STRING, decode_label
from robonav_adv.recordings.synchronizer import Frame

MAX_PENDING_ITEMS = 4096

LabelMatch = tuple[int, str]
"""A frame's `stamp`, and its label before normalization."""
T = TypeVar("T")


class _StampBuffer(Generic[T]):
    """A FIFO queue per stamp, since stamps can repeat. On overflow the oldest item is evicted."""

    def __init__(self) -> None:
        self._items: OrderedDict[int, list[T]] = OrderedDict()
        self._count = 0

    def add_item(self, stamp: int, item: T) -> None:
        self._items.setdefault(stamp, []).append(item)
        self._count += 1
        if self._count > MAX_PENDING_ITEMS:
            self.pop_item(next(iter(self._items)))

    def pop_item(self, stamp: int) -> T | None:
        if not (items := self._items.get(stamp)):
            return None
        self._count -= 1
        if len(items) == 1:
            del self._items[stamp]
        return items.pop(0)


class LabelMatcher:
    """Assigns each frame at most one label, in bounded memory.

    A stamped label has the stamp of its frame's newest or oldest reading, and may arrive before or
    after the frame. A `String` applies to the frames that complete after it.
    """

    def __init__(self) -> None:
        self.stamped_count = self.malformed_count = 0
        self._labels: _StampBuffer[str] = _StampBuffer()
        self._frames: _StampBuffer[list[int]] = _StampBuffer()
        self._strings: deque[tuple[float, str]] = deque(maxlen=MAX_PENDING_ITEMS)
        self._current_label: str | None = None

    def add_frame(self, frame: Frame) -> Sequence[LabelMatch]:
        """Return the match for `frame` if its label has already arrived."""
        stamps = {frame.source_stamp: None, frame.first_stamp: None}
        for stamp in stamps:
            if (label := self._labels.pop_item(stamp)) is not None:
                return ((frame.stamp, label),)
        while self._strings and self._strings[0][0] <= frame.arrival_time:
            self._current_label = self._strings.popleft()[1]
        if self._current_label is not None:
            return ((frame.stamp, self._current_label),)
        unmatched = [frame.stamp]  # Shared by both stamps, and emptied by the first label.
        for stamp in stamps:
            self._frames.add_item(stamp, unmatched)
        return ()

    def add_message(self, type_name: str, data: bytes, now: float) -> Sequence[LabelMatch]:
        """Add a message of `LABEL_TYPES`, received at `now` seconds, and return its match."""
        try:
            stamp, label = decode_label(type_name, data)
        except DECODE_ERRORS:
            self.malformed_count += 1
            if type_name == STRING:  # It replaced the previous label with an unknown one.
                self._strings.append((now, ""))
            return ()
        if stamp is None:
            self._strings.append((now, label))
            return ()
        self.stamped_count += 1
        while (unmatched := self._frames.pop_item(stamp)) is not None:
            if unmatched:
                return ((unmatched.pop(), label),)
        self._labels.add_item(stamp, label)
        return ()
