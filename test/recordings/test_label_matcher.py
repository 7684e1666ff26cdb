"""Matching of label messages to frames."""

import tracemalloc

from robonav_adv.recordings import label_matcher
from robonav_adv.recordings.label_matcher import LabelMatcher
from robonav_adv.recordings.serialization import (
    STAMPED_LABEL,
    encode_label,
)
from robonav_adv.recordings.synchronizer import Frame

from support.bags import (
    create_label,
    create_string,
    to_cdr,
)


def create_frame(stamp, source=None, first=None, arrival=0):
    source = stamp if source is None else source
    return Frame([1], stamp, source, (), source if first is None else first, arrival)


def add_label(matcher, message, now=0):
    return list(matcher.add_message(message.__msgtype__, to_cdr(message), now))


def test_stamped_label_matches_before_or_after_frame():
    matcher = LabelMatcher()
    assert add_label(matcher, create_label(20, "b")) == []
    assert not matcher.add_frame(create_frame(10))
    assert matcher.add_frame(create_frame(20)) == ((20, "b"),)
    assert add_label(matcher, create_label(10, "a")) == [(10, "a")]


def test_staggered_frame_matches_one_label_by_either_stamp():
    matcher = LabelMatcher()
    matcher.add_frame(create_frame(19, first=10))
    assert add_label(matcher, create_label(10, "a")) == [(19, "a")]
    assert add_label(matcher, create_label(19, "again")) == []


def test_labels_with_equal_stamps_match_in_order():
    matcher = LabelMatcher()
    for stamp in (1, 2):
        matcher.add_frame(create_frame(stamp, source=0))
    assert [add_label(matcher, create_label(0, text)) for text in "abc"] == [
        [(1, "a")],
        [(2, "b")],
        [],
    ]
    assert matcher.add_frame(create_frame(3, source=0)) == ((3, "c"),)


def test_string_label_applies_to_later_frames():
    matcher = LabelMatcher()
    add_label(matcher, create_string("a"), now=1.5)
    add_label(matcher, create_string("b"), now=3.5)
    matches = [list(matcher.add_frame(create_frame(n, arrival=n))) for n in range(1, 5)]
    assert matches == [[], [(2, "a")], [(3, "a")], [(4, "b")]]


def test_matcher_memory_is_bounded_without_matches(monkeypatch):
    monkeypatch.setattr(label_matcher, "MAX_PENDING_ITEMS", 200)
    matcher, sizes = LabelMatcher(), []
    tracemalloc.start()
    for stamp in range(1, 1201):
        matcher.add_frame(create_frame(3 * stamp, first=3 * stamp - 1))
        matcher.add_message(STAMPED_LABEL, encode_label(3 * stamp + 1, "a"), 0)
        if stamp % 600 == 0:
            sizes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert sizes[1] < 1.3 * sizes[0]
