"""Selection of the bag topics that contain a robot's readings and its ground truth."""

from collections.abc import Collection
from typing import NamedTuple

from robonav_adv.errors import InputError, format_names
from robonav_adv.recordings import serialization
from robonav_adv.recordings.bags.storage import Bag
from robonav_adv.recordings.sensor_topics import PACKAGE_NAMESPACE, Topic, find_sensor_topics
from robonav_adv.recordings.serialization import LABEL_TYPES, SCAN
from robonav_adv.robot.config import Robot

RUN_FRAME_TOPIC, RUN_LABEL_TOPIC = "/frame", "/label"
RUN_ODOMETRY_TOPIC, RUN_GOAL_TOPIC = "/odom", "/goal_pose"
RUN_OBSERVATION_TOPIC = "/observation"
TEMPLATE_HINT = "`robonav-adv inspect` generates a robot file for `robot`"


class NoFramesError(InputError):
    """The bag is readable, but contains no frames of this robot."""


class SourceTopics(NamedTuple):
    """The topics to read."""

    readings: dict[Topic, str]
    """The sensor topics, each with its name in the robot file."""
    labels: list[Topic]
    commands: list[Topic]
    is_assembled: bool = False
    """The readings are the complete frames of a recorded run."""
    prefix: str = ""
    """The namespace of a recorded run; "" for the robot's own topics."""


def find_source_topics(bag: Bag, robot: Robot) -> SourceTopics:
    """Select `robot`'s topics; else a recorded run's frames; else its topics under a run prefix."""
    if not bag.message_counts.total() and not find_sensor_topics(bag.message_counts):
        raise InputError("; ".join([f"{bag.path} is empty: it has no messages", *bag.notes]))
    topics, sensor_types = +bag.message_counts, serialization.SENSOR_TYPES[robot.message]
    run_topics = [topic for topic in topics if topic.name.startswith(PACKAGE_NAMESPACE)]

    def select_topics(names: Collection[str], types: Collection[str]) -> list[Topic]:
        return [topic for topic in topics if topic.name in names and topic.type in types]

    def find_run_prefix(suffixes: Collection[str], types: Collection[str]) -> str:
        names = [topic.name for topic in run_topics if topic.type in types]
        runs = {name.removesuffix(s) for name in names for s in suffixes if name.endswith(s)}
        if len(runs) > 1:
            raise NoFramesError(
                f"{bag.path} contains several runs ({', '.join(sorted(runs))}); expected one. "
                "Extract its topics with `ros2 bag convert`"
            )
        return runs.pop() if runs else ""

    prefix, readings = "", select_topics(set(robot.topics), sensor_types)
    if not readings or (run_topics and not has_well_formed_message(bag, readings)):
        if run := find_run_prefix([RUN_FRAME_TOPIC], [SCAN]):
            labels = select_topics([run + RUN_LABEL_TOPIC], LABEL_TYPES)
            return SourceTopics({Topic(run + RUN_FRAME_TOPIC, SCAN): ""}, labels, [], True, run)
        if not (prefix := find_run_prefix(set(robot.topics), sensor_types)):
            raise NoFramesError(_describe_missing_topics(bag, robot))
        readings = select_topics({prefix + name for name in robot.topics}, sensor_types)
    labels = select_topics([prefix + robot.label_topic], LABEL_TYPES)
    commands = select_topics([prefix + robot.velocity_topic], serialization.VELOCITY_TYPES)
    names = {topic: topic.name.removeprefix(prefix) for topic in readings}
    if commands and robot.actions and not has_well_formed_message(bag, labels):
        return SourceTopics(names, [], commands, prefix=prefix)
    return SourceTopics(names, labels, [], prefix=prefix)


def get_navigation_topics(sources: SourceTopics, robot: Robot) -> tuple[str, str]:
    """Return the names of the odometry topic and the goal topic that belong to `sources`."""
    if sources.is_assembled:
        return sources.prefix + RUN_ODOMETRY_TOPIC, sources.prefix + RUN_GOAL_TOPIC
    return sources.prefix + robot.odometry_topic, sources.prefix + robot.goal_topic


def has_well_formed_message(bag: Bag, topics: Collection[Topic]) -> bool:
    """Return whether any message on `topics` decodes. Reading stops at the first that does."""
    messages = bag.read_messages(topics)
    return any(serialization.is_well_formed(topic.type, data) for _, topic, data in messages)


def _describe_missing_topics(bag: Bag, robot: Robot) -> str:
    counts, candidates = bag.message_counts, find_sensor_topics(bag.message_counts)
    if names := [f"{t.name} ({t.type.rpartition('/')[2]})" for t in candidates if counts[t]]:
        expected = f"{format_names(dict.fromkeys(robot.topics), 2)}; message: {robot.message}"
        return (
            f"{bag.path} has none of the sensor topics of {robot.name} ({expected}). "
            f"Candidate sensor topics: {format_names(names)}. {TEMPLATE_HINT}"
        )
    if candidates:
        return f"{bag.path} has no messages on {format_names([t.name for t in candidates])}"
    names = [f"{topic.name} ({topic.type})" for topic in sorted(counts)]
    return (
        f"{bag.path} has {counts.total():,} messages on {format_names(names)}; "
        "expected a topic of type Range, LaserScan, PointCloud or PointCloud2"
    )
