"""A test node on real rclpy that communicates with the nodes under test."""

import threading
import time
from contextlib import ExitStack, suppress
from pkgutil import resolve_name

import rclpy
import yaml
from diagnostic_msgs.msg import DiagnosticArray
from rclpy.exceptions import InvalidHandle
from rclpy.executors import SingleThreadedExecutor
from rclpy.qos import DurabilityPolicy, QoSProfile
from rclpy.signals import SignalHandlerOptions
from sensor_msgs.msg import Range

from robonav_adv import load_robot
from robonav_adv.nodes import NODES

from support.node_runner import NodeRunner
from support.polling import wait_until

TRANSIENT_LOCAL_QOS = QoSProfile(depth=256, durability=DurabilityPolicy.TRANSIENT_LOCAL)
SERVICE_RETRY_PERIOD = 1.0


def get_key_values(message):
    return {pair.key: pair.value for pair in message.status[0].values}


def set_stamp(message, seconds):
    message.header.stamp.sec, message.header.stamp.nanosec = divmod(round(seconds * 1e9), 10**9)
    return message


def create_range_message(distance, seconds, frame_id="", min_range=0.0, max_range=5.0):
    message = Range(range=float(distance), min_range=min_range, max_range=max_range)
    message.header.frame_id = frame_id
    return set_stamp(message, seconds)


def publish_ranges(publishers, ranges):
    """Publish one frame, stamped with the current time. A reading of None is not published."""
    now = time.time()
    for publisher, distance in zip(publishers, ranges, strict=True):
        if distance is not None:
            publisher.publish(create_range_message(distance, now))


class RosFixture(NodeRunner):
    """Its robot has unique topics, so a test can reach no other test and no real robot."""

    def __init__(self, directory):
        super().__init__(directory)
        self.prefix, self.robot_file = f"/{self.name}", directory / "robot.yaml"
        self.default_parameters["robot"] = self.robot_file
        self._clients, self._threads = {}, []
        self._closing, self._cleanup = threading.Event(), ExitStack()
        context = rclpy.Context()
        rclpy.init(context=context, signal_handler_options=SignalHandlerOptions.NO)
        self._cleanup.callback(rclpy.shutdown, context=context)
        self.node = rclpy.create_node(self.name, context=context, start_parameter_services=False)
        self._spin_node(self.node)
        self.write_robot_file()

    def _spin_node(self, node):
        executor = SingleThreadedExecutor(context=node.context)
        executor.add_node(node)
        self._cleanup.callback(node.destroy_node)
        self._cleanup.callback(executor.shutdown)

        def spin_once():
            # A test may destroy a publisher while this thread waits on its events.
            with suppress(InvalidHandle):
                executor.spin_once(0.05)

        self.start_timer(spin_once, 0)

    def start_node_in_thread(self, name, **parameters):
        """Run one node in this process, which saves the startup time of an interpreter."""
        arguments = self.build_ros_arguments(**parameters)
        rclpy.init(args=arguments, signal_handler_options=SignalHandlerOptions.NO)
        self._cleanup.callback(rclpy.shutdown)
        node = resolve_name(f"robonav_adv.nodes.{NODES[name]}")(name, self._closing.set)
        node.configure_node(heartbeat=None)
        self._spin_node(node)

    def write_robot_file(self, sensor_count=None, **changes):
        """Write the built-in robot on this fixture's topics, or a smaller one without actions."""
        robot = load_robot().model_dump(mode="json", exclude_none=True)
        if sensor_count:
            robot = {"sonars": [{"degrees": 30 * n} for n in range(sensor_count)]}
        self.topics = [f"{self.prefix}/us{n + 1}" for n in range(len(robot["sonars"]))]
        if "topic" not in changes:
            for sensor, topic in zip(robot["sonars"], self.topics, strict=True):
                sensor["topic"] = topic
        robot |= {"label_topic": f"{self.prefix}/truth", "velocity_topic": f"{self.prefix}/cmd_vel"}
        self.robot_file.write_text(yaml.safe_dump(robot | changes))

    def resolve_name(self, topic):
        return topic if topic.startswith("/") else f"{self.namespace}/{topic}"

    def collect_messages(self, topic, message_type, qos=TRANSIENT_LOCAL_QOS):
        """Return a list to which every message on `topic` is appended."""
        messages = []
        self.node.create_subscription(
            message_type, self.resolve_name(topic), lambda message: messages.append(message), qos
        )
        return messages

    def subscribe_diagnostics(self, node_name):
        """Return a function that gets the latest diagnostics of `node_name`, or None."""
        messages = self.collect_messages("/diagnostics", DiagnosticArray, 100)
        name = self.resolve_name(node_name)
        return lambda: next((m for m in messages[::-1] if m.status[0].name == name), None)

    def create_publisher(self, topic, message_type, qos=256):
        return self.node.create_publisher(message_type, self.resolve_name(topic), qos)

    def create_sensor_publishers(self, get_qos=lambda index: 256):
        """Return one publisher per sensor, after the sonar node has subscribed to all of them."""
        publishers = [
            self.create_publisher(topic, Range, get_qos(index))
            for index, topic in enumerate(self.topics)
        ]
        self.wait_for_subscribers(*publishers)
        return publishers

    def wait_for_subscribers(self, *publishers):
        wait_until(lambda: all(publisher.get_subscription_count() for publisher in publishers))
        # The subscriber matches slightly later than the publisher.
        time.sleep(0.3)

    def start_timer(self, callback, period):
        def run_timer():
            while not self._closing.wait(period):
                callback()

        self._threads.append(threading.Thread(target=run_timer))
        self._threads[-1].start()

    def call_service(self, service, service_type, request):
        if service not in self._clients:
            name = self.resolve_name(service)
            self._clients[service] = self.node.create_client(service_type, name)
        client = self._clients[service]
        wait_until(client.service_is_ready)

        def send_request():
            # A service drops its response to a client that it has not yet discovered.
            future, done = client.call_async(request), threading.Event()
            future.add_done_callback(lambda _: done.set())
            return done.wait(SERVICE_RETRY_PERIOD) and future.result()

        return wait_until(send_request)

    def close(self):
        self._closing.set()
        with self._cleanup:
            for thread in self._threads:
                thread.join()
            super().close()
