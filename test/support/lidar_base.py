"""A lidar robot on real rclpy: its driver's scans, its odometry, and the goals that it receives."""

import math
import time

import yaml
from geometry_msgs.msg import PoseStamped
from nav_msgs.msg import Odometry
from rclpy.qos import qos_profile_sensor_data
from sensor_msgs.msg import LaserScan

from support.mobile_base import MockBase
from support.ros import set_stamp


def write_lidar_robot(ros, policy_directory):
    """Write the robot file in `policy_directory` with the topics of the fixture `ros`."""
    robot = yaml.safe_load((policy_directory / "robot.yaml").read_text())
    topics = {"topic": "scan", "odometry_topic": "odom", "goal_topic": "goal"}
    topics |= {"velocity_topic": "cmd_vel"}
    robot |= {key: f"{ros.prefix}/{name}" for key, name in topics.items()}
    ros.robot_file.write_text(yaml.safe_dump(robot))


def create_scan(ranges, seconds):
    """Return a full turn that starts behind the robot, unlike the beams of any robot file here."""
    step = math.tau / len(ranges)
    scan = LaserScan(angle_min=-math.pi, angle_max=math.pi - step, angle_increment=step)
    scan.header.frame_id, scan.range_min, scan.range_max = "base_scan", 0.12, 8.0
    scan.time_increment, scan.scan_time = 1e-4, 0.05
    scan.ranges, scan.intensities = [float(r) for r in ranges], [47.0] * len(ranges)
    return set_stamp(scan, seconds)


class MockLidarBase(MockBase):
    """Publishes 360 beams, of which number 180 is ahead, and odometry at `x` metres."""

    period = 0.08

    def _start_sensors(self):
        ros, self.ranges, self.x, self.has_odometry = self.ros, [3.0] * 360, 0.0, True
        self._scans = ros.create_publisher(f"{ros.prefix}/scan", LaserScan, qos_profile_sensor_data)
        self._odometry = ros.create_publisher(f"{ros.prefix}/odom", Odometry)
        self._goals = ros.create_publisher(f"{ros.prefix}/goal", PoseStamped)
        ros.wait_for_subscribers(self._scans, self._odometry, self._goals)

    def _publish_ranges(self):
        now = time.time()
        if self.has_odometry:
            odometry = set_stamp(Odometry(), now)
            odometry.header.frame_id, odometry.pose.pose.position.x = "odom", self.x
            self._odometry.publish(odometry)
        self._scans.publish(create_scan(self.ranges, now))

    def publish_goal(self, x):
        goal = PoseStamped()
        goal.header.frame_id, goal.pose.position.x = "odom", x
        self._goals.publish(goal)
