"""Messages and bags built from the complete `rosbags` typestores, not from the package's own."""

import numpy as np
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_typestore

from robonav_adv.recordings import Recording
from robonav_adv.robot import Robot

JAZZY, HUMBLE = get_typestore(Stores.ROS2_JAZZY), get_typestore(Stores.ROS2_HUMBLE)
NOETIC = get_typestore(Stores.ROS1_NOETIC)
SECOND = 10**9
RANGE, SCAN = "sensor_msgs/msg/Range", "sensor_msgs/msg/LaserScan"
ACTIONS = ("Move-Forward", "Slight-Right-Turn", "Sharp-Right-Turn", "Slight-Left-Turn")


def create_random_recording(frame_count=30, sensor_count=24):
    """Return a labelled recording with a resolution of 1 mm."""
    random = np.random.default_rng(frame_count)
    ranges = random.integers(300, 5088, (frame_count, sensor_count)) / 1000
    return Recording(ranges, np.array(ACTIONS)[random.integers(0, 4, frame_count)])


def assert_frames_equal(recording, expected, frames=slice(None)):
    assert np.array_equal(recording.ranges, expected.ranges[frames])
    assert np.array_equal(recording.labels, expected.labels[frames])


def create_sample_robot(sensor_count, **overrides):
    sensors = [{"degrees": 360 * n / sensor_count} for n in range(sensor_count)]
    return Robot.parse_values({"rate": 10, "sonars": sensors, **overrides})


def create_message(type_name, *fields, store=JAZZY):
    package, name = type_name.split("/")
    return store.types[f"{package}/msg/{name}"](*fields)


def create_header(stamp, frame_id="", store=JAZZY):
    time = create_message("builtin_interfaces/Time", *divmod(stamp, SECOND), store=store)
    sequence = [0] if store is NOETIC else []
    return create_message("std_msgs/Header", *sequence, time, frame_id, store=store)


def to_cdr(message, store=JAZZY, **options):
    return bytes(store.serialize_cdr(message, message.__msgtype__, **options))


def add_message(assembler, topic, message, now=0, **options):
    """Return the frames that `message` completes. `options` are those of `to_cdr`."""
    return assembler.create_handler(topic, message.__msgtype__)(to_cdr(message, **options), now)


def create_range(stamp, value, frame_id="", min_range=0.02, max_range=5.1, store=JAZZY):
    fields = create_header(stamp, frame_id, store), 0, 0.26, min_range, max_range, value
    variance = [0.0] if store is JAZZY else []
    return create_message("sensor_msgs/Range", *fields, *variance, store=store)


def create_scan(stamp, ranges, angle_min=0.0, angle_increment=0.0, max_range=5.0, intensities=()):
    arrays = np.float32(ranges), np.float32(intensities)
    return create_message(
        "sensor_msgs/LaserScan",
        create_header(stamp),
        angle_min,
        0,
        angle_increment,
        0,
        0,
        0.02,
        max_range,
        *arrays,
    )


def create_point_cloud(stamp, points):
    messages = [create_message("geometry_msgs/Point32", x, y, 0.0) for x, y in points]
    return create_message("sensor_msgs/PointCloud", create_header(stamp), messages, [])


def create_point_cloud2(stamp, points):
    fields = [
        create_message("sensor_msgs/PointField", name, 4 * n, 7, 1) for n, name in enumerate("izyx")
    ]
    data = np.float32([(9, 0, y, x) for x, y in points]).reshape(-1).view(np.uint8)
    shape = 1, len(points), fields, False, 16, 16 * len(points)
    return create_message("sensor_msgs/PointCloud2", create_header(stamp), *shape, data, False)


def create_label(stamp, text):
    values = [
        create_message("diagnostic_msgs/KeyValue", *pair) for pair in (("a", "b"), ("label", text))
    ]
    status = create_message("diagnostic_msgs/DiagnosticStatus", 0, "ground_truth", "", "", values)
    return create_message("diagnostic_msgs/DiagnosticArray", create_header(stamp), [status])


def create_string(text, store=JAZZY):
    return create_message("std_msgs/String", text, store=store)


def create_twist(linear, angular, stamp=None):
    vectors = (
        create_message("geometry_msgs/Vector3", *v) for v in ((linear, 0, 0), (0, 0, angular))
    )
    message = create_message("geometry_msgs/Twist", *vectors)
    return (
        message
        if stamp is None
        else create_message("geometry_msgs/TwistStamped", create_header(stamp), message)
    )


def generate_bag_messages(recording, store=JAZZY, start_frame=0):
    """Yield (time, topic, message) of `recording` at 10 Hz, with the sensors 1 ms apart."""
    for frame in range(start_frame, len(recording)):
        start = SECOND + frame * SECOND // 10
        yield start - 1, "/ground_truth", create_string(str(recording.labels[frame]), store)
        for index, value in enumerate(recording.ranges[frame]):
            time = start + index * 10**6
            yield time, f"/sonar/us{index + 1}", create_range(time, value, store=store)


def save_bag(path, messages, storage="MCAP", compression=None, store=JAZZY):
    if store is NOETIC:
        writer, serialize = rosbag1.Writer(path), store.serialize_ros1
        writer.chunk_threshold = 8000
        if compression:
            writer.set_compression(writer.CompressionFormat[compression])
    else:
        writer = rosbag2.Writer(path, version=9, storage_plugin=rosbag2.StoragePlugin[storage])
        serialize = store.serialize_cdr
        if compression:
            mode = rosbag2.CompressionMode[compression]
            writer.set_compression(mode, rosbag2.CompressionFormat.ZSTD)
    connections = {}
    with writer:
        for time, topic, message in messages:
            type_name = message.__msgtype__
            if topic not in connections:
                connections[topic] = writer.add_connection(topic, type_name, typestore=store)
            writer.write(connections[topic], time, serialize(message, type_name))
    return path
