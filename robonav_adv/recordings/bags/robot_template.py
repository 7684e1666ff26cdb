"""Generation of an initial robot file from the sensor topics of a bag."""

import math
import re
from collections import Counter, defaultdict
from itertools import islice
from statistics import mode
from typing import Any

import numpy as np
import yaml

from robonav_adv import limits
from robonav_adv.errors import InputError
from robonav_adv.recordings import sensor_topics, serialization
from robonav_adv.recordings.bags.lidar_template import infer_lidar_block, infer_navigation_topics
from robonav_adv.recordings.bags.storage import Bag, BagMessage
from robonav_adv.recordings.bags.topics import has_well_formed_message
from robonav_adv.recordings.lidar_reader import decode_scan
from robonav_adv.recordings.sensor_topics import Topic, get_natural_sort_key, rank_sensor_topic
from robonav_adv.recordings.serialization import NS_PER_SECOND, RANGE, SCAN, decode_message
from robonav_adv.recordings.synchronizer import FrameAssembler
from robonav_adv.robot.config import Robot, load_robot, normalize_name

SAMPLE_MESSAGES = 5000
GEOMETRY_SAMPLE_MESSAGES = 200
MAX_SONAR_BEAMS = 64
"""A scan with more beams is from a lidar, whatever the name of its topic."""
MAX_INFERRED_ACTIONS = 8

RobotFields = dict[str, Any]
_FLOW_STYLE: dict[str, Any] = {"default_flow_style": True, "sort_keys": False, "width": 999}


def generate_robot_template(bag: Bag) -> str | None:
    """Return the YAML text of a robot file that reads `bag`; None if it has no sensor topic."""
    # A recorded run's topics include the attacked frames, which must never be read as clean ones.
    namespace = sensor_topics.PACKAGE_NAMESPACE
    topics = sorted(t for t in +bag.message_counts if not t.name.startswith(namespace))
    candidates = sensor_topics.find_sensor_topics(topics)
    best = next((t for t in candidates if has_well_formed_message(bag, [t])), None)
    if best is None:
        return None
    if best.type == RANGE:
        peers = [t for t in candidates if rank_sensor_topic(t) == rank_sensor_topic(best)]
        sample, infer_fields = _sample_messages(bag, peers), _infer_range_fields
    else:
        sample = _sample_messages(bag, [best])
        infer_fields = _infer_scan_fields if best.type == SCAN else _infer_cloud_fields
    try:
        fields, advice = infer_fields(sample)
        fields = {"name": bag.path.resolve().stem, "radius": 0.3, **fields}
        fields |= infer_navigation_topics(bag, topics)
        fields |= _infer_ground_truth(bag, topics, is_discrete="lidar" not in fields)
        fields = {key: value for key, value in fields.items() if value is not None}
        robot = Robot.parse_values(fields)
    except (InputError, *serialization.DECODE_ERRORS):
        return None
    lists = {key: fields.pop(key) for key in ("sonars", "actions") if key in fields}
    placeholders = "`radius` and `actions`" if "actions" in lists else "`radius`"
    lines = [
        f"# Generated from a bag. {advice}",
        f"# Replace the placeholders with your robot's values: {placeholders}.",
        yaml.safe_dump(fields, sort_keys=False).rstrip(),
        *_suggest_no_echo(robot, sample),
    ]
    for key, items in lists.items():
        lines += [f"{key}:", *(f"  - {yaml.safe_dump(i, **_FLOW_STYLE).rstrip()}" for i in items)]
    return "\n".join(lines) + "\n"


def _suggest_no_echo(robot: Robot, sample: list[BagMessage]) -> list[str]:
    """Return comment lines that propose `no_echo`, if `sample` has invalid readings."""
    assembler = FrameAssembler(robot)
    type_name = sample[0][1].type
    handlers = {name: assembler.create_handler(name, type_name) for name in assembler.topics}
    for time, topic, data in sample if type_name == RANGE else sample[:GEOMETRY_SAMPLE_MESSAGES]:
        if topic.name in handlers:
            handlers[topic.name](data, time / NS_PER_SECOND)
    if not assembler.converter.invalid_counts:
        return []
    ((value, count),) = assembler.converter.invalid_counts.most_common(1)
    advice = 'which is a missing measurement. Only if the driver uses it for "no echo", uncomment:'
    return [f"# {count:,} sampled readings are '{value}', {advice}", f"# no_echo: [{value}]"]


def _infer_range_fields(sample: list[BagMessage]) -> tuple[RobotFields, str]:
    times, properties = defaultdict(list), defaultdict(list)
    for time, topic, data in sample:
        message = decode_message(RANGE, data)
        sensor = topic.name, message.header.frame_id
        times[sensor].append(time)
        properties[sensor].append((message.field_of_view, message.min_range, message.max_range))
    # A frame_id that occurs once on a topic where others recur is corrupt, and not a sensor.
    recurring_topics = {name for (name, _), values in times.items() if len(values) > 2}
    sensors = [s for s in times if len(times[s]) > 1 or s[0] not in recurring_topics]
    sensors.sort(key=lambda sensor: tuple(map(get_natural_sort_key, sensor)))
    del sensors[limits.MAX_SENSORS :]
    modes = [mode(properties[sensor]) for sensor in sensors]
    cone = math.degrees(max(field_of_view for field_of_view, _, _ in modes))
    sensor_counts = Counter(name for name, _ in sensors)
    return {
        "rate": _estimate_rate(max(times.values(), key=len)),
        **_infer_range_limits([(low, high) for _, low, high in modes]),
        "cone_degrees": round(cone, 1) if 0.1 <= cone <= 180 else None,
        "sonars": [
            {"degrees": _to_degrees(math.tau * index / len(sensors)), "topic": name}
            | ({"frame_id": frame_id} if sensor_counts[name] > 1 else {})
            for index, (name, frame_id) in enumerate(sensors)
        ],
    }, "A Range message has no sensor orientation: correct `degrees`."


def _infer_scan_fields(sample: list[BagMessage]) -> tuple[RobotFields, str]:
    scans, topic = [decode_scan(data) for *_, data in sample], sample[0][1].name
    count, start, step = mode(scan.geometry for scan in scans)
    fields = {
        "rate": _estimate_rate([time for time, _, _ in sample]),
        **_infer_range_limits([mode((scan.range_min, scan.range_max) for scan in scans)]),
        "topic": topic,
    }
    is_sonar = count <= MAX_SONAR_BEAMS and sensor_topics.SONAR_PATTERN.search(topic)
    if step and count > 1 and not is_sonar:
        advice = "The scan's frame must face forward. Set `lidar` and `max_range` to the policy's."
        return fields | {"lidar": infer_lidar_block([scan.geometry for scan in scans])}, advice
    step = step or math.tau / max(count, 1)
    return fields | {
        "cone_degrees": min(round(math.degrees(abs(step)), 2), 180),
        "message": "scan",
        "sonars": [{"degrees": _to_degrees(start + step * beam)} for beam in range(count)],
    }, "`degrees` are in the scan's frame, which must face forward."


def _infer_cloud_fields(sample: list[BagMessage]) -> tuple[RobotFields, str]:
    """A sensor's points lie on a line, which is its direction."""
    topic, messages = sample[0][1], sample[:GEOMETRY_SAMPLE_MESSAGES]
    clouds = [serialization.decode_cloud(topic.type, data)[1] for *_, data in messages]
    # The largest size that recurs: a driver may omit points, and one message may be corrupt.
    size_counts = Counter(map(len, clouds))
    count = max(size_counts, key=lambda size: (size > 0, size_counts[size] > 1, size))
    limits.check_limit(count, limits.MAX_SENSORS, "points")
    sensors = []
    for points in np.array([cloud for cloud in clouds if len(cloud) == count]).swapaxes(0, 1):
        valid = sorted((p for p in points if np.isfinite(p).all() and p.any()), key=np.linalg.norm)
        near, far = (valid[0], valid[-1]) if valid else np.zeros((2, 2))
        x, y = far - near if np.linalg.norm(far - near) > 0.01 else far
        sensors.append({"degrees": _to_degrees(math.atan2(y, x)), "position": [0, 0]})
    fields = {"rate": _estimate_rate([time for time, _, _ in sample]), "max_range": 5.0}
    advice = "Ranges are measured from each `position`: correct those, and `max_range`."
    return {**fields, "message": "cloud", "topic": topic.name, "sonars": sensors}, advice


def _sample_messages(bag: Bag, topics: list[Topic]) -> list[BagMessage]:
    """Return the first well-formed messages on `topics`."""
    valid = (m for m in bag.read_messages(topics) if serialization.is_well_formed(m[1].type, m[2]))
    return list(islice(valid, SAMPLE_MESSAGES))


def _infer_ground_truth(bag: Bag, topics: list[Topic], is_discrete: bool) -> RobotFields:
    """Infer the actions from the labels; else, if `is_discrete`, from the commands or defaults."""
    defaults = {normalize_name(action.name): action.model_dump() for action in load_robot().actions}
    fields: RobotFields = {"actions": list(defaults.values())} if is_discrete else {}
    commands = [topic for topic in topics if topic.type in serialization.VELOCITY_TYPES]
    if commands := [topic for topic in commands if has_well_formed_message(bag, [topic])]:
        counts = bag.message_counts
        topic = max(commands, key=lambda t: (t.name == "/cmd_vel", "cmd" in t.name, counts[t]))
        fields.update(velocity_topic=topic.name, velocity_stamped=topic.type != serialization.TWIST)
        sample = _sample_messages(bag, [topic])
        values = [serialization.decode_velocity(topic.type, data) for *_, data in sample]
        velocities = {(round(v, 3), round(w, 3)) for v, w in values if abs(v) + abs(w) < 100}
        if is_discrete and 1 < len(velocities) <= MAX_INFERRED_ACTIONS:
            numbered = enumerate(sorted(velocities), 1)
            fields["actions"] = [_create_action(f"action{n}", *pair) for n, pair in numbered]
    for topic in topics:
        if topic.type in serialization.LABEL_TYPES and re.search("label|truth", topic.name):
            sample = _sample_messages(bag, [topic])
            labels = [serialization.decode_label(topic.type, data)[1] for *_, data in sample]
            if names := {normalize_name(label): label for label in labels if label}:
                custom = [_create_action(name, 0.0, 0.0) for name in sorted(names.values())]
                actions = list(defaults.values()) if set(names) <= set(defaults) else custom
                fields.update(label_topic=topic.name, actions=actions)
    return fields


def _create_action(name: str, linear: float, angular: float) -> RobotFields:
    return {"name": name, "linear": linear, "angular": angular}


def _infer_range_limits(bounds: list[tuple[float, float]]) -> RobotFields:
    if not (valid := [(low, high) for low, high in bounds if 0 <= low < high <= 1000]):
        return {"max_range": 5.0}
    lows, highs = zip(*valid, strict=True)
    return {"min_range": round(min(lows), 4), "max_range": round(max(highs), 4)}


def _estimate_rate(times: list[int]) -> float | None:
    """Return the mean rate in Hz of `times` in nanoseconds; None if it is implausible."""
    seconds = (times[-1] - times[0]) / NS_PER_SECOND
    rate = (len(times) - 1) / seconds if seconds else 0
    return float(f"{rate:.3g}") if 0 < rate <= 10_000 else None


def _to_degrees(angle: float) -> float:
    return round(180 - (180 - round(math.degrees(angle), 2)) % 360, 2)
