"""Subscriptions to external topics, whose publishers determine the type and the QoS."""

from collections.abc import Callable, Sequence
from functools import partial
from pkgutil import resolve_name
from typing import Any

from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy
from rclpy.subscription import Subscription

from robonav_adv.nodes.runtime.base import TRANSIENT_LOCAL_QOS, VOLATILE_QOS, PipelineNode

_BEST_EFFORT_QOS = QoSProfile(depth=VOLATILE_QOS.depth, reliability=ReliabilityPolicy.BEST_EFFORT)


class DynamicSubscription:
    """Adopts the publishers' QoS: a reliable subscriber cannot match a best-effort publisher."""

    def __init__(
        self,
        node: PipelineNode[Any],
        topic: str,
        type_names: Sequence[str],
        callback: Callable[[str, list[bytes]], None],
        latched: bool = False,
    ) -> None:
        """Subscribe to `topic` when `match_publishers` finds a publisher of one of `type_names`.

        `callback` receives the type name and a batch of serialized messages. With `latched`, the
        subscription is transient-local if all publishers are.
        """
        self._node, self._type_names, self._callback = node, type_names, callback
        self._latched, self.topic = latched, node.resolve_topic_name(topic)
        self.type_name: str | None = None
        self._subscription: Subscription | None = None
        self._policies: tuple[bool, bool] | None = None

    def match_publishers(self) -> None:
        """Subscribe, or subscribe again if a new publisher offers a weaker QoS."""
        publishers = self._node.get_publishers_info_by_topic(self.topic)
        if not (publishers := [info for info in publishers if info.topic_type in self._type_names]):
            return
        offers = [info.qos_profile for info in publishers]
        is_reliable = all(qos.reliability == ReliabilityPolicy.RELIABLE for qos in offers)
        is_durable = all(qos.durability == DurabilityPolicy.TRANSIENT_LOCAL for qos in offers)
        policies = is_reliable, is_reliable and is_durable and self._latched
        if self._policies and all(map(bool.__le__, self._policies, policies)):
            return
        if self._subscription:
            self._node.destroy_subscription(self._subscription)
        self._policies, self.type_name = policies, publishers[0].topic_type
        qos = TRANSIENT_LOCAL_QOS if policies[1] else VOLATILE_QOS
        qos = qos if is_reliable else _BEST_EFFORT_QOS
        message_type = resolve_name(self.type_name.replace("/", "."))
        handler = partial(self._callback, self.type_name)
        self._subscription = self._node.subscribe_raw(self.topic, message_type, handler, qos)
