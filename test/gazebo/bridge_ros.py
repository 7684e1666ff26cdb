"""The ROS process of a test replacement for ros_gz_bridge.

Arguments: the bridge's configuration file, Gazebo's Python, and ROS arguments. It forwards only the
topics in that file, and prints each pose of the robot as a JSON line [seconds, x, y, yaw].
"""

import json
import math
import subprocess
import sys
import threading
from pathlib import Path

import rclpy
import yaml
from builtin_interfaces.msg import Time
from geometry_msgs.msg import Twist
from nav_msgs.msg import Odometry
from rosgraph_msgs.msg import Clock
from sensor_msgs.msg import Range

# The default of ros_gz_bridge.
QUEUE_DEPTH = 10


def convert_time(stamp):
    return Time(sec=int(stamp.get("sec", 0)), nanosec=stamp.get("nsec", 0))


def convert_scan(scan):
    message = Range(min_range=scan["range_min"], max_range=scan["range_max"])
    message.header.stamp, message.header.frame_id = (
        convert_time(scan["header"]["stamp"]),
        scan["frame"],
    )
    message.field_of_view = scan["angle_max"] - scan["angle_min"]
    message.range = min(map(float, scan["ranges"]))
    return message


def convert_odometry(odometry):
    message = Odometry()
    stamp = message.header.stamp = convert_time(odometry["header"]["stamp"])
    pose = message.pose.pose
    for part in ("position", "orientation"):
        for axis, value in odometry["pose"][part].items():
            setattr(getattr(pose, part), axis, value)
    yaw = 2 * math.atan2(pose.orientation.z, pose.orientation.w)
    seconds = stamp.sec + stamp.nanosec / 1e9
    print(json.dumps([seconds, pose.position.x, pose.position.y, yaw]), flush=True)
    return message


def convert_twist(twist):
    return {"linear": {"x": twist.linear.x}, "angular": {"z": twist.angular.z}}


def convert_clock(clock):
    return Clock(clock=convert_time(clock["sim"]))


CONVERSIONS = {
    ("sensor_msgs/msg/Range", "gz.msgs.LaserScan", "GZ_TO_ROS"): (Range, convert_scan),
    ("nav_msgs/msg/Odometry", "gz.msgs.Odometry", "GZ_TO_ROS"): (Odometry, convert_odometry),
    ("rosgraph_msgs/msg/Clock", "gz.msgs.Clock", "GZ_TO_ROS"): (Clock, convert_clock),
    ("geometry_msgs/msg/Twist", "gz.msgs.Twist", "ROS_TO_GZ"): (Twist, convert_twist),
}


def main():
    entries = yaml.safe_load(Path(sys.argv[1]).read_text())
    gazebo_process = subprocess.Popen(
        # ROS's wheels put their own libraries on the path, and Gazebo must not load those.
        [
            "env",
            "-u",
            "LD_LIBRARY_PATH",
            sys.argv[2],
            "-I",
            str(Path(__file__).with_name("bridge_gazebo.py")),
            json.dumps(entries),
        ],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )
    rclpy.init()
    node, publishers = rclpy.create_node("ros_gz_bridge"), {}
    for index, entry in enumerate(entries):
        direction, topic = entry["direction"], entry["ros_topic_name"]
        message_type, convert = CONVERSIONS[
            entry["ros_type_name"], entry["gz_type_name"], direction
        ]
        if direction == "GZ_TO_ROS":
            publishers[index] = node.create_publisher(message_type, topic, QUEUE_DEPTH), convert
        else:

            def forward_message(message, index=index, convert=convert):
                print(json.dumps([index, convert(message)]), file=gazebo_process.stdin, flush=True)

            node.create_subscription(message_type, topic, forward_message, QUEUE_DEPTH)
    threading.Thread(target=rclpy.spin, args=[node], daemon=True).start()
    for line in gazebo_process.stdout:
        index, fields = json.loads(line)
        publisher, convert = publishers[index]
        publisher.publish(convert(fields))
    sys.exit("the Gazebo process of the bridge has exited")


if __name__ == "__main__":
    main()
