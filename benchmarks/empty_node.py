"""A node of the pipeline without its computation: it publishes a constant serialized message.

python benchmarks/empty_node.py sonar|attack|decision NAMESPACE
"""

import sys
from contextlib import suppress

import rclpy
from diagnostic_msgs.msg import DiagnosticArray
from rclpy.executors import ExternalShutdownException, SingleThreadedExecutor
from rclpy.node import PublisherEventCallbacks, SubscriptionEventCallbacks
from rclpy.serialization import serialize_message
from sensor_msgs.msg import LaserScan, Range

name, namespace = sys.argv[1:3]
rclpy.init(args=["--ros-args", "--disable-external-lib-logs"])
node = rclpy.create_node(name, namespace=namespace, start_parameter_services=False)
input_topics, output_topic = {
    "sonar": ([f"us{n}" for n in range(1, 25)], "frame"),
    "attack": (["frame"], "attacked"),
    "decision": (["attacked"], "decision"),
}[name]
message = DiagnosticArray() if name == "decision" else LaserScan(ranges=[1.0] * 24)
data, input_type = serialize_message(message), Range if name == "sonar" else LaserScan
# As in the real nodes, which would otherwise have an advantage.
callbacks = PublisherEventCallbacks(use_default_callbacks=False)
publisher = node.create_publisher(type(message), output_topic, 256, event_callbacks=callbacks)
for topic in input_topics:
    callback = (
        (lambda _: publisher.publish(data)) if topic == input_topics[-1] else (lambda _: None)
    )
    callbacks = SubscriptionEventCallbacks(use_default_callbacks=False)
    node.create_subscription(input_type, topic, callback, 256, raw=True, event_callbacks=callbacks)
executor = SingleThreadedExecutor()
executor.add_node(node)
with suppress(KeyboardInterrupt, ExternalShutdownException):
    executor.spin()
