"""CDR serialization of the ROS 2 messages that recordings and nodes use. It needs no ROS.

The key-value messages that every node exchanges for each frame are packed inline: a typestore would
add 60 ms to the start of each node, and take two to three times as long per message.
"""

import re
import struct
from functools import cache
from typing import Any

RANGE = "sensor_msgs/msg/Range"
SCAN = "sensor_msgs/msg/LaserScan"
CLOUD = "sensor_msgs/msg/PointCloud"
CLOUD2 = "sensor_msgs/msg/PointCloud2"
STAMPED_LABEL = "diagnostic_msgs/msg/DiagnosticArray"
STRING = "std_msgs/msg/String"
TWIST = "geometry_msgs/msg/Twist"
TWIST_STAMPED = "geometry_msgs/msg/TwistStamped"
ODOMETRY = "nav_msgs/msg/Odometry"
POSE_STAMPED = "geometry_msgs/msg/PoseStamped"
TRANSFORMS = "tf2_msgs/msg/TFMessage"
_HEADER, _TIME = "std_msgs/msg/Header", "builtin_interfaces/msg/Time"
_POINT, _STATUS = "geometry_msgs/msg/Point32", "diagnostic_msgs/msg/DiagnosticStatus"

SENSOR_TYPES = {"range": (RANGE,), "scan": (SCAN,), "cloud": (CLOUD, CLOUD2)}
"""The message types for each value of a robot file's `message`."""
LABEL_TYPES = (STAMPED_LABEL, STRING)
VELOCITY_TYPES = (TWIST, TWIST_STAMPED)
DECODE_ERRORS = (struct.error, ValueError)
"""The exceptions that a decoder raises for a malformed message."""
NS_PER_SECOND = 10**9

# A complete typestore takes 75 ms longer to load. `Range` is that of ROS 1 and Humble:
# later releases append `variance`.
MESSAGE_DEFINITIONS = {
    _HEADER: "builtin_interfaces/Time stamp, string frame_id",
    STRING: "string data",
    "diagnostic_msgs/msg/KeyValue": "string key, string value",
    _STATUS: "byte level, string name, string message, string hardware_id, KeyValue[] values",
    STAMPED_LABEL: "Header header, DiagnosticStatus[] status",
    "geometry_msgs/msg/Vector3": "float64 x, float64 y, float64 z",
    TWIST: "Vector3 linear, Vector3 angular",
    TWIST_STAMPED: "Header header, Twist twist",
    "geometry_msgs/msg/Point": "float64 x, float64 y, float64 z",
    "geometry_msgs/msg/Quaternion": "float64 x, float64 y, float64 z, float64 w",
    "geometry_msgs/msg/Pose": "Point position, Quaternion orientation",
    POSE_STAMPED: "Header header, Pose pose",
    "geometry_msgs/msg/PoseWithCovariance": "Pose pose, float64[36] covariance",
    "geometry_msgs/msg/TwistWithCovariance": "Twist twist, float64[36] covariance",
    ODOMETRY: "Header header, string child_frame_id, geometry_msgs/PoseWithCovariance pose, "
    "geometry_msgs/TwistWithCovariance twist",
    "geometry_msgs/msg/Transform": "Vector3 translation, Quaternion rotation",
    "geometry_msgs/msg/TransformStamped": "Header header, string child_frame_id, "
    "Transform transform",
    TRANSFORMS: "geometry_msgs/TransformStamped[] transforms",
    RANGE: "Header header, uint8 radiation_type, float32 field_of_view, float32 min_range, "
    "float32 max_range, float32 range",
    SCAN: "Header header, float32 angle_min, float32 angle_max, float32 angle_increment, "
    "float32 time_increment, float32 scan_time, float32 range_min, float32 range_max, "
    "float32[] ranges, float32[] intensities",
    _POINT: "float32 x, float32 y, float32 z",
    "sensor_msgs/msg/ChannelFloat32": "string name, float32[] values",
    CLOUD: "Header header, geometry_msgs/Point32[] points, ChannelFloat32[] channels",
    "sensor_msgs/msg/PointField": "string name, uint32 offset, uint8 datatype, uint32 count",
    CLOUD2: "Header header, uint32 height, uint32 width, PointField[] fields, bool is_bigendian, "
    "uint32 point_step, uint32 row_step, uint8[] data, bool is_dense",
}
_FLOAT_FORMATS = {7: "f", 8: "d"}
"""The `struct` format for each floating-point `PointField.datatype`."""
_STAMP, _LENGTH = struct.Struct("<2sxxiI"), struct.Struct("<I")
_LITTLE_ENDIAN, _BIG_ENDIAN = b"\0\1", b"\0\0"


@cache
def load_typestore() -> Any:
    """Return a rosbags `Typestore` with the types of `MESSAGE_DEFINITIONS`."""
    from rosbags.typesys import Stores, get_types_from_msg, get_typestore

    typestore, types = get_typestore(Stores.EMPTY), {}
    for name, fields in MESSAGE_DEFINITIONS.items():
        types.update(get_types_from_msg(fields.replace(", ", "\n"), name))
    typestore.register(types)
    return typestore


def encode_cloud(stamp: int, frame_id: str, points: list[tuple[float, float]]) -> bytes:
    """Serialize a `PointCloud` of (x, y) `points` in metres, with `stamp` in nanoseconds."""
    types = load_typestore().types
    header = types[_HEADER](types[_TIME](*divmod(stamp, NS_PER_SECOND)), frame_id)
    cloud = types[CLOUD](header, [types[_POINT](x, y, 0) for x, y in points], [])
    return bytes(load_typestore().serialize_cdr(cloud, CLOUD, little_endian=True))


def decode_message(type_name: str, data: bytes) -> Any:
    """Deserialize `data` as `type_name`, or raise `ValueError`.

    Unlike `Typestore.deserialize_cdr`, this accepts trailing bytes, such as `Range.variance`.
    """
    typestore = load_typestore()
    msgdef = typestore.get_msgdef(type_name)
    decoders = {_LITTLE_ENDIAN: msgdef.deserialize_cdr_le, _BIG_ENDIAN: msgdef.deserialize_cdr_be}
    try:
        return decoders[data[:2]](data[4:], 0, msgdef.cls, typestore)[0]
    except Exception as error:  # The generated decoders raise several unrelated types.
        raise ValueError(f"expected a {type_name} in CDR, got malformed data") from error


def get_stamp(message: Any) -> int:
    """Return the stamp of a decoded `message` in nanoseconds."""
    return int(message.header.stamp.sec * NS_PER_SECOND + message.header.stamp.nanosec)


def encode_stamp(stamp: int) -> bytes:
    """Serialize a message up to its `frame_id`. `stamp` is in nanoseconds."""
    return _STAMP.pack(_LITTLE_ENDIAN, *divmod(stamp, NS_PER_SECOND))


def decode_stamp(data: bytes) -> int:
    """Return the stamp in nanoseconds of a little-endian message that starts with a header."""
    _, seconds, nanoseconds = _STAMP.unpack_from(data)
    return int(seconds * NS_PER_SECOND + nanoseconds)


def encode_string(text: str, suffix: bytes = b"") -> bytes:
    """Serialize `text` and the unaligned fields in `suffix`, padded to a multiple of 4 bytes."""
    data = text.encode() + b"\0"
    return _LENGTH.pack(len(data)) + data + suffix + bytes(-(len(data) + len(suffix)) % 4)


_encode_key = cache(encode_string)


def encode_values(stamp: int, name: str, **values: object) -> bytes:
    """Serialize a `DiagnosticArray` with one status, `name`, that holds `values` as strings."""
    pairs = [_encode_key(key) + encode_string(str(value)) for key, value in values.items()]
    return b"".join([encode_stamp(stamp), _encode_status(name), _LENGTH.pack(len(pairs)), *pairs])


@cache
def _encode_status(name: str) -> bytes:
    """Serialize an empty frame_id, the status count, and level, name, message and hardware_id."""
    return (
        encode_string("") + struct.pack("<2I", 1, 0) + b"".join(map(encode_string, (name, "", "")))
    )


def decode_values(data: bytes) -> tuple[str, dict[str, str]]:
    """Return the name and the key-value pairs of the first status of a `DiagnosticArray`."""
    offset = (_LENGTH.unpack_from(data, 12)[0] + 19 & ~3) + 8  # After the header, count and level.
    strings, string_count = list[str](), 3
    while len(strings) < string_count:
        (size,) = _LENGTH.unpack_from(data, offset)
        strings.append(data[offset + 4 : offset + 3 + size].decode())
        offset += size + 7 & ~3
        if len(strings) == 3:  # The pair count follows name, message and hardware_id.
            string_count += 2 * _LENGTH.unpack_from(data, offset)[0]
            offset += 4
    return strings[0], dict(zip(strings[3::2], strings[4::2], strict=True))


def encode_label(stamp: int, label: str) -> bytes:
    """Serialize the ground truth `label` of the frame with `stamp` in nanoseconds."""
    return encode_values(stamp, "ground_truth", label=label)


def decode_label(type_name: str, data: bytes) -> tuple[int | None, str]:
    """Return the stamp in nanoseconds (None for a `String`) and the label ("" if absent)."""
    message = decode_message(type_name, data)
    if type_name == STRING:
        stamp, label = None, message.data
    else:
        pairs = (pair for status in message.status for pair in status.values)
        stamp, label = get_stamp(message), next((p.value for p in pairs if p.key == "label"), "")
    if re.search(r"[\x00-\x08\x0e-\x1f]", label := label.rstrip("\0")):
        raise ValueError(f"label {label[:60]!r} contains a control character")
    return stamp, label


def decode_velocity(type_name: str, data: bytes) -> tuple[float, float]:
    """Return the linear (m/s) and angular (rad/s) velocity of a `Twist` or `TwistStamped`."""
    message = decode_message(type_name, data)
    twist = message.twist if type_name == TWIST_STAMPED else message
    return twist.linear.x, twist.angular.z


def decode_cloud(type_name: str, data: bytes) -> tuple[int, list[tuple[float, float]]]:
    """Return the stamp in nanoseconds and the (x, y) of each point in metres."""
    cloud = decode_message(type_name, data)
    if type_name == CLOUD:
        return get_stamp(cloud), [(point.x, point.y) for point in cloud.points]
    fields = {field.name: field for field in cloud.fields if field.datatype in _FLOAT_FORMATS}
    count, width = cloud.height * cloud.width, cloud.width
    if not {"x", "y"} <= set(fields) or count * max(cloud.point_step, 1) > len(cloud.data):
        raise ValueError(f"expected floating-point fields x and y for {count} points")
    offsets = [n // width * cloud.row_step + n % width * cloud.point_step for n in range(count)]
    columns = []
    for field in (fields["x"], fields["y"]):
        code = (">" if cloud.is_bigendian else "<") + _FLOAT_FORMATS[field.datatype]
        columns.append([struct.unpack_from(code, cloud.data, n + field.offset)[0] for n in offsets])
    return get_stamp(cloud), list(zip(*columns, strict=True))


def is_well_formed(type_name: str, data: bytes) -> bool:
    """Return whether `data` decodes as `type_name`, a key of `MESSAGE_DEFINITIONS`."""
    decoders = {CLOUD2: decode_cloud, STRING: decode_label, STAMPED_LABEL: decode_label}
    try:
        decoders.get(type_name, decode_message)(type_name, data)
    except DECODE_ERRORS:
        return False
    return True
