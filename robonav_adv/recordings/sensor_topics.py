"""Detection of range sensor topics, in a bag or on a running robot."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from robonav_adv.recordings.serialization import RANGE, SCAN, SENSOR_TYPES

PACKAGE_NAMESPACE = "/robonav_adv/"
SONAR_PATTERN = re.compile(r"sonar|ultra|(\b|_)us(\b|[\d_])", re.IGNORECASE)


class Topic(NamedTuple):
    name: str
    type: str


def find_sensor_topics(topics: Iterable[tuple[str, str]]) -> list[Topic]:
    """Return the (name, type) `topics` that can carry ranges, by rank and then in natural order."""
    types = [name for names in SENSOR_TYPES.values() for name in names]
    matches = {Topic(*topic) for topic in topics if topic[1] in types}
    return sorted(matches, key=lambda t: (rank_sensor_topic(t), get_natural_sort_key(t.name)))


def rank_sensor_topic(topic: Topic) -> tuple[bool, bool, bool, bool]:
    """Return a sort key that prefers a robot's topic, then a sonar's name, then a simple type."""
    is_sonar = SONAR_PATTERN.search(name := topic.name)
    return name.startswith(PACKAGE_NAMESPACE), not is_sonar, topic.type != RANGE, topic.type != SCAN


def get_natural_sort_key(name: str) -> str:
    """Return a key that sorts "us2" before "us10"."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name)
