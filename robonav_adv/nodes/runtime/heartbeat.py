"""Heartbeats between the processes of a run, which detect a node that died without an event."""

import json
import math
import os
import threading
import time
from collections.abc import Collection, Sequence

from rclpy.node import Node
from rclpy.qos import QoSProfile, ReliabilityPolicy
from std_msgs.msg import String

from robonav_adv.nodes.runtime import graph, parent

HEARTBEAT_PERIOD = 0.04
EXIT_TIMEOUT = 5.0
"""Seconds without a heartbeat after which the run ends."""
STARTUP_TIMEOUT = 60.0
"""`EXIT_TIMEOUT` for a starting process, which can hold the GIL while it loads a library."""
_QOS = QoSProfile(depth=64, reliability=ReliabilityPolicy.BEST_EFFORT)


class Heartbeat:
    """Publishes this process's heartbeat and records those of the other processes.

    It runs in a thread, on a node that no executor spins, so a slow callback does not delay it.
    """

    def __init__(self, node_names: Sequence[str], namespace: str) -> None:
        self._node_names = list(node_names)
        self._node = node = Node(
            f"_heartbeat_{os.getpid()}",
            namespace=namespace,
            use_global_arguments=False,
            enable_rosout=False,
            start_parameter_services=False,
        )
        self._publisher = node.create_publisher(String, graph.HEARTBEAT, _QOS)
        self._subscription = node.create_subscription(String, graph.HEARTBEAT, lambda _: None, _QOS)
        launched = os.environ.get(parent.EXPECTED_NODES_VARIABLE, "").split(",")
        expected = set(launched) - {"", *node_names}
        deadline = time.monotonic() + STARTUP_TIMEOUT
        # Node name → (time of its last heartbeat, time at which it counts as lost).
        self._peers = dict.fromkeys(expected, (-math.inf, deadline))
        self._timeout = STARTUP_TIMEOUT
        self.lost_node: str | None = None
        """The first node whose exit timeout has expired."""
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._exchange_heartbeats, daemon=True)
        self._thread.start()

    def mark_started(self) -> None:
        """Make the other processes apply `EXIT_TIMEOUT` from now on."""
        self._timeout = EXIT_TIMEOUT

    def find_late_node(self, node_names: Collection[str], since: float) -> str | None:
        """Return a known node of `node_names` with no heartbeat `since` that monotonic time."""
        peers = self._peers
        return next((name for name in node_names if name in peers and peers[name][0] < since), None)

    def close(self) -> None:
        self._closed.set()
        self._thread.join()
        self._node.destroy_node()

    def _exchange_heartbeats(self) -> None:
        previous_time = time.monotonic()
        while not self._closed.wait(HEARTBEAT_PERIOD):
            self._publisher.publish(String(data=json.dumps([self._node_names, self._timeout])))
            now = time.monotonic()
            # After a suspension of the whole run (Ctrl-Z) the other processes are late as well.
            pause = now - previous_time if now - previous_time > 1 else 0
            previous_time = now
            peers = {name: (last, end + pause) for name, (last, end) in self._peers.items()}
            with self._subscription.handle:
                while received := self._subscription.handle.take_message(String, False):
                    node_names, timeout = json.loads(received[0].data)
                    if node_names != self._node_names:
                        peers |= dict.fromkeys(node_names, (now, now + timeout))
            self._peers = peers
            lost_nodes = (name for name, (_, deadline) in peers.items() if deadline < now)
            self.lost_node = self.lost_node or next(lost_nodes, None)
