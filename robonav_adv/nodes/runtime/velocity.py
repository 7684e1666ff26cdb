"""The velocity topic of a base: its message, and whether a subscriber can receive it."""

from geometry_msgs.msg import Twist, TwistStamped
from rclpy.duration import Duration
from rclpy.node import Node
from rclpy.publisher import Publisher
from rclpy.qos import QoSProfile

VELOCITY_QOS = QoSProfile(depth=10)
STOP_MESSAGE_COUNT = 5
"""A best-effort subscriber can miss a single stop message."""


def create_velocity_message(
    node: Node, linear: float, angular: float, frame_id: str | None
) -> Twist | TwistStamped:
    """Return a command in m/s and rad/s: a `TwistStamped` unless `frame_id` is None."""
    twist = Twist()
    twist.linear.x, twist.angular.z = float(linear), float(angular)
    if frame_id is None:
        return twist
    message = TwistStamped(twist=twist)
    message.header.stamp, message.header.frame_id = node.get_clock().now().to_msg(), frame_id
    return message


def wait_for_delivery(publisher: Publisher) -> None:
    """Give the subscribers a moment to acknowledge the last stop, before the node exits."""
    publisher.wait_for_all_acked(Duration(nanoseconds=200_000_000))


def find_subscriber_mismatch(node: Node, publisher: Publisher) -> str | None:
    """Return the cause if the topic of `publisher` has subscribers and none can receive from it."""
    topic, name = publisher.topic_name, node.get_name()
    subscriber_types = {info.topic_type for info in node.get_subscriptions_info_by_topic(topic)}
    if not subscriber_types:
        return None
    published_type = f"geometry_msgs/msg/{publisher.msg_type.__name__}"
    if published_type not in subscriber_types:
        return (
            f"the subscribers of {topic} expect {', '.join(sorted(subscriber_types))}, but {name} "
            f"publishes {published_type}; check the robot's velocity_stamped and velocity_topic"
        )
    if not publisher.get_subscription_count():
        return f"no subscriber of {topic} has matched the reliable, volatile publisher of {name}"
    return None
