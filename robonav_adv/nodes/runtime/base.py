"""The base class of the nodes: parameters, topics, timers and run events."""

import json
import time
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar

from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus, KeyValue
from rclpy.clock import Clock, ClockType
from rclpy.duration import Duration
from rclpy.node import Node, PublisherEventCallbacks, SubscriptionEventCallbacks
from rclpy.publisher import Publisher
from rclpy.qos import DurabilityPolicy, QoSProfile
from rclpy.subscription import Subscription
from rclpy.timer import Timer

from robonav_adv.errors import InputError
from robonav_adv.evaluation.config import DEFAULT_RECORDING_ATTACK, RobotOptions
from robonav_adv.nodes.runtime import graph, parameters
from robonav_adv.nodes.runtime.graph import RunType
from robonav_adv.nodes.runtime.heartbeat import Heartbeat
from robonav_adv.nodes.runtime.options import CounterexampleParameters
from robonav_adv.recordings.frame_codec import FrameCodec
from robonav_adv.recordings.serialization import decode_values, encode_values
from robonav_adv.robot import load_robot

if TYPE_CHECKING:
    from robonav_adv.nodes.runtime.counterexample import CounterexampleSource

P = TypeVar("P", bound=RobotOptions)

QUEUE_DEPTH = 256
# A late subscriber receives the earlier messages, so none is lost during discovery.
TRANSIENT_LOCAL_QOS = QoSProfile(depth=QUEUE_DEPTH, durability=DurabilityPolicy.TRANSIENT_LOCAL)
VOLATILE_QOS = QoSProfile(depth=QUEUE_DEPTH)
OK, WARN, ERROR = DiagnosticStatus.OK, DiagnosticStatus.WARN, DiagnosticStatus.ERROR


class PipelineNode(Node, Generic[P]):
    """A node in a run's namespace. Subclasses initialize in `start_node`, not in `__init__`."""

    Parameters: type[P]
    dynamic_parameters: ClassVar[tuple[str, ...]] = ()
    required_run_type: ClassVar[RunType | None] = None
    publishes_velocity: ClassVar[bool] = False

    def __init__(self, name: str, request_stop: Callable[[], None]) -> None:
        namespace = (self.required_run_type or RunType.LIVE).namespace
        super().__init__(name, namespace=namespace, enable_rosout=False)
        self.request_stop = request_stop
        self.end_events: set[str] = set()
        """Which of the events `end` and `failed` this node has received."""
        self.log = self.get_logger()
        self._steady_clock = Clock(clock_type=ClockType.STEADY_TIME)
        self._events = self.add_publisher(graph.EVENTS, DiagnosticArray)
        self._diagnostics: Publisher | None = None
        self.subscribe_raw(graph.EVENTS, DiagnosticArray, self._receive_events)

    def configure_node(self, heartbeat: Heartbeat | None) -> None:
        """Parse the parameters and start. `heartbeat` is None in a supervised lossless run."""
        self.heartbeat, namespace = heartbeat, self.get_namespace()
        self.run_type = RunType.from_namespace(namespace)
        if self.required_run_type and self.required_run_type is not self.run_type:
            expected = self.required_run_type.namespace
            raise InputError(f"{self.get_name()} runs only under {expected}, not {namespace}")
        defaults = {"attack": DEFAULT_RECORDING_ATTACK} if self.run_type is RunType.REPLAY else {}
        self.provided_values: dict[str, Any] = parameters.declare_parameters(
            self, self.Parameters, self.dynamic_parameters, defaults
        )
        self.counterexample: CounterexampleSource | None = None
        if self.run_type is RunType.SIMULATE:
            values = parameters.declare_parameters(self, CounterexampleParameters, (), {})
            if (source := CounterexampleParameters.parse_values(values)).counterexample:
                from robonav_adv.nodes.runtime import counterexample

                self.counterexample = counterexample.CounterexampleSource(source)
                self.provided_values = self.counterexample.merge_settings(
                    self.Parameters, self.provided_values
                )
        self.settings = self.Parameters.parse_values(self.provided_values)
        self.robot = load_robot(self.settings.robot)
        self.codec = FrameCodec(self.robot)
        self.attacked_topic = graph.get_attacked_topic(self.robot)
        self.start_node()

    def start_node(self) -> None:
        """Create the publishers, subscriptions and timers. Raise `InputError` on bad input."""
        raise NotImplementedError

    def finish_node(self, failed: bool) -> None:
        """Called once when the process ends, if `start_node` succeeded."""

    def handle_event(self, name: str, values: dict[str, Any]) -> None:
        """Called for each `publish_event` of any node of the run."""

    def publish_event(self, name: str, **values: Any) -> None:
        """Publish the event `name` with JSON-serializable `values` to every node of the run."""
        encoded = {key: json.dumps(value) for key, value in values.items()}
        self._events.publish(encode_values(time.time_ns(), name, **encoded))

    def flush_events(self) -> None:
        self._events.wait_for_all_acked(Duration(seconds=1))

    def add_publisher(
        self, topic: str, message_type: Any, qos: QoSProfile = TRANSIENT_LOCAL_QOS
    ) -> Publisher:
        # The default callbacks only warn of a mismatch, and double the work of each wait.
        no_callbacks = PublisherEventCallbacks(use_default_callbacks=False)
        return self.create_publisher(message_type, topic, qos, event_callbacks=no_callbacks)

    def subscribe_raw(
        self,
        topic: str,
        message_type: Any,
        callback: Callable[[list[bytes]], None],
        qos: QoSProfile = TRANSIENT_LOCAL_QOS,
    ) -> Subscription:
        """Subscribe to `topic`. `callback` receives all queued messages, serialized, as a batch."""

        def drain_queue(first: bytes) -> None:
            batch = [first]
            with subscription.handle:
                while len(batch) < qos.depth and (taken := take_message(message_type, True)):
                    batch.append(taken[0])
            callback(batch)

        no_callbacks = SubscriptionEventCallbacks(use_default_callbacks=False)
        subscription = self.create_subscription(
            message_type, topic, drain_queue, qos, raw=True, event_callbacks=no_callbacks
        )
        take_message = subscription.handle.take_message
        return subscription

    def add_timer(self, period: float, callback: Callable[[], None]) -> Timer:
        """Create a timer on the steady clock: simulated time can pause or jump back."""
        return self.create_timer(period, callback, clock=self._steady_clock)

    def publish_diagnostics(self, level: bytes, message: str, values: Mapping[str, object]) -> None:
        if self._diagnostics is None:
            qos = QoSProfile(depth=10)
            self._diagnostics = self.add_publisher("/diagnostics", DiagnosticArray, qos)
        status = DiagnosticStatus(
            level=level,
            name=self.get_fully_qualified_name(),
            message=message,
            hardware_id=self.robot.name,
            values=[KeyValue(key=key, value=_format_value(value)) for key, value in values.items()],
        )
        array = DiagnosticArray(status=[status])
        array.header.stamp = self.get_clock().now().to_msg()
        self._diagnostics.publish(array)

    def _receive_events(self, batch: list[bytes]) -> None:
        for name, values in map(decode_values, batch):
            self.handle_event(name, {key: json.loads(value) for key, value in values.items()})
            if name in ("end", "failed"):
                self.end_events.add(name)
                self.request_stop()


def _format_value(value: object) -> str:
    return json.dumps(value) if isinstance(value, dict) else str(value)
