"""The entry point of a node process, which exits cleanly on a signal, an error or a run event."""

import gc
import os
import signal
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from robonav_adv.errors import InputError, format_error
from robonav_adv.nodes import NODES
from robonav_adv.nodes.runtime import graph, parent

# Seconds for which a failed node stays alive, so that nodes that are still starting receive its
# event. Humble has no launch attribute that would end them.
FAILURE_EXIT_TIMEOUT = 3.0
_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, parent.FAILURE_SIGNAL)


def run_executable() -> int:
    """Run the node that has the name of this executable."""
    return run_nodes([Path(sys.argv[0]).stem])


def run_nodes(node_names: Sequence[str]) -> int:
    """Run the nodes in this process until a stop is requested, and return the exit status."""
    stop_requests: list[object] = []
    # Before the slow imports. A handler that only records the signal cannot interrupt a clean-up.
    for signal_number in _SIGNALS:
        signal.signal(signal_number, lambda number, frame: stop_requests.append(number))
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    # Frames are too small to share among threads, and spinning workers would starve other nodes.
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    # The collector would traverse every imported module, and pause all threads meanwhile.
    gc.disable()
    try:
        import rclpy
        from rclpy.signals import SignalHandlerOptions

        from robonav_adv.arrays import configure_allocator
        from robonav_adv.nodes.runtime.heartbeat import Heartbeat
    except ImportError:
        parent.report_error(parent.MISSING_ROS_MESSAGE)
        return 2
    configure_allocator()
    classes = [resolve_name(f"robonav_adv.nodes.{NODES[name]}") for name in node_names]
    gc.freeze()
    gc.enable()
    run_type = _parse_run_type(sys.argv)
    if any(cls.required_run_type for cls in classes) or run_type not in (None, graph.RunType.LIVE):
        graph.restrict_to_localhost(os.environ)
    rclpy.init(signal_handler_options=SignalHandlerOptions.NO)
    request_stop = partial(stop_requests.append, 0)
    nodes = [cls(name, request_stop) for cls, name in zip(classes, node_names, strict=True)]
    # A supervising command waits for the processes itself, and a lossless run has no timeouts.
    needs_heartbeat = not (run_type and run_type.lossless and parent.is_supervised())
    heartbeat = Heartbeat(node_names, nodes[0].get_namespace()) if needs_heartbeat else None
    started, status = [], 1
    try:
        for node in nodes:
            node.configure_node(heartbeat)
            started.append(node)
        gc.freeze()  # The models and their libraries.
        if heartbeat:
            heartbeat.mark_started()
        parent.report_status(started=True)
        _spin_nodes(nodes, stop_requests)
        status = 0
    except (InputError, OSError) as error:
        parent.report_error(format_error(error))
        status = 2
    finally:
        failed = bool(status) or parent.FAILURE_SIGNAL in stop_requests or parent.has_exited()
        # Spinning stops at the first node that receives an event, which need not be `monitor`.
        end_events = {event for node in nodes for event in node.end_events}
        failed |= "failed" in end_events
        # The run ends with any of its processes.
        is_first = not end_events
        if is_first:
            nodes[0].publish_event("failed" if failed else "end")
        status = _finish_nodes(started, failed) or status
        if is_first:
            nodes[0].flush_events()
        deadline = time.monotonic() + FAILURE_EXIT_TIMEOUT
        while (
            status
            and not parent.is_supervised()
            and not stop_requests
            and time.monotonic() < deadline
        ):
            time.sleep(0.05)
        if heartbeat:
            heartbeat.close()
        for node in nodes:
            node.destroy_node()
        rclpy.shutdown()
        # Python restores the default handlers as it exits, and a late signal would then kill it.
        for signal_number in _SIGNALS:
            signal.signal(signal_number, signal.SIG_IGN)
    return status


def _parse_run_type(arguments: Sequence[str]) -> graph.RunType | None:
    """Return the run type of the `__ns:=` argument, which is required before `rclpy.init`."""
    remapping = next((argument for argument in arguments if argument.startswith("__ns:=")), "")
    with suppress(InputError):
        return graph.RunType.from_namespace(remapping.removeprefix("__ns:="))
    return None


def _spin_nodes(nodes: Sequence[Any], stop_requests: list[object]) -> None:
    from rclpy.executors import SingleThreadedExecutor

    # The multi-threaded executor loses messages at this rate, and the events executor's timers
    # never fire in rclpy's wheels. Draining each queue in one callback keeps this one fast.
    executor = SingleThreadedExecutor()
    for node in nodes:
        executor.add_node(node)
    try:
        while not stop_requests and not parent.has_exited():
            executor.spin_once(0.1)
            if nodes[0].heartbeat and (lost_node := nodes[0].heartbeat.lost_node):
                raise ConnectionError(f"the {lost_node} node sends no heartbeat; the run ends")
    finally:
        executor.shutdown()


def _finish_nodes(nodes: Sequence[Any], failed: bool) -> int:
    status = 0
    # `drive` stops the robot before `monitor` writes the report.
    for node in sorted(nodes, key=lambda node: not node.publishes_velocity):
        try:
            node.finish_node(failed)
        except (InputError, OSError) as error:
            parent.report_error(format_error(error))
            status = 2
    return status
