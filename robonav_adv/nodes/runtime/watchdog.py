"""A child process of `drive` that stops the base if `drive` dies or hangs while it is armed.

`drive` writes one byte of its state to the child's standard input on every tick, and the child
reports its subscriber count on standard output. The child has its own session, so it survives a
SIGKILL of the run's process group, and it exits at end of file.
"""

import os
import re
import select
import signal
import subprocess
import sys
import time
from contextlib import suppress

import rclpy
from rclpy.duration import Duration
from rclpy.signals import SignalHandlerOptions

from robonav_adv.nodes.runtime import velocity

WATCHDOG_TIMEOUT = 0.25
"""Seconds without a byte from an armed `drive` after which the watchdog stops the base."""
ACKNOWLEDGMENT_TIMEOUT = 4.0
"""Seconds for which a stop stays available for retransmission after `drive` has died.

Fast DDS repeats its discovery and heartbeat messages every 3 s.
"""
_ARMED, _DISARMED, _CLOSED, _READY = b"1", b"0", b"c", b"ready\n"


class Watchdog:
    """The handle that `drive` holds. Construction returns once the child has its publisher."""

    def __init__(self, namespace: str, topic: str, frame_id: str | None) -> None:
        """`topic` is the resolved velocity topic. `frame_id` is None for an unstamped `Twist`."""
        arguments = [namespace, topic, *([] if frame_id is None else [frame_id])]
        self._process = subprocess.Popen(
            [sys.executable, "-m", __name__, *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            start_new_session=True,
        )
        assert self._process.stdin and self._process.stdout
        self._pipe = self._process.stdin
        os.set_blocking(self._pipe.fileno(), False)
        self._output = self._process.stdout
        # The middleware may print to standard output first.
        if _READY not in self._output:
            raise ChildProcessError(f"the watchdog exited with status {self._process.wait()}")
        os.set_blocking(self._output.fileno(), False)
        self._update_time = time.monotonic()
        self.subscriber_count = 0
        """The subscribers that the child had matched at the last `send_state`."""

    def send_state(self, armed: bool) -> None:
        """Reset the child's timeout. Raise `ChildProcessError` if the child has exited."""
        self._update_time = time.monotonic()
        if counts := re.findall(rb"subscribers (\d+)\n", self._output.read(65536) or b""):
            self.subscriber_count = int(counts[-1])
        try:
            self._pipe.write(_ARMED if armed else _DISARMED)
        except BrokenPipeError:
            status = self._process.wait()
            raise ChildProcessError(f"the watchdog exited with status {status}") from None

    def has_expired(self, now: float) -> bool:
        """Return whether the child may have stopped the base by the monotonic time `now`."""
        return now - self._update_time > WATCHDOG_TIMEOUT

    def close(self) -> None:
        """End the child. It repeats the stop if the last state was armed."""
        with suppress(BrokenPipeError):
            self._pipe.write(_CLOSED)
        self._pipe.close()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(5)
        self._process.kill()
        self._output.close()


def main(namespace: str, topic: str, frame_id: str | None = None) -> None:
    # A service manager signals every process of a run; this one has to outlive `drive`.
    for signal_number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(signal_number, signal.SIG_IGN)
    arguments = ["--ros-args", "--disable-external-lib-logs"]
    rclpy.init(args=arguments, signal_handler_options=SignalHandlerOptions.NO)
    node = rclpy.create_node(
        "watchdog", namespace=namespace, enable_rosout=False, start_parameter_services=False
    )
    message_type = type(velocity.create_velocity_message(node, 0, 0, frame_id))
    publisher = node.create_publisher(message_type, topic, velocity.VELOCITY_QOS)
    _write_output(_READY)
    armed, is_open, is_closed_by_drive, subscriber_count = False, True, False, 0
    while is_open:
        if subscriber_count != (subscriber_count := publisher.get_subscription_count()):
            _write_output(b"subscribers %d\n" % subscriber_count)
        states = b""
        if select.select([sys.stdin], [], [], WATCHDOG_TIMEOUT if armed else None)[0]:
            states = os.read(sys.stdin.fileno(), 4096)
            is_open = bool(states)
        if armed and not states:
            for _ in range(velocity.STOP_MESSAGE_COUNT):
                publisher.publish(velocity.create_velocity_message(node, 0, 0, frame_id))
                time.sleep(0.02)
        is_closed_by_drive |= states.endswith(_CLOSED)
        if states != _CLOSED:
            armed = states.removesuffix(_CLOSED).endswith(_ARMED)
    # On a regular exit, `drive` has published its own stop.
    timeout = 0.2 if is_closed_by_drive else ACKNOWLEDGMENT_TIMEOUT
    publisher.wait_for_all_acked(Duration(nanoseconds=round(timeout * 1e9)))
    node.destroy_node()
    rclpy.shutdown()


def _write_output(line: bytes) -> None:
    with suppress(BrokenPipeError):
        os.write(sys.stdout.fileno(), line)


if __name__ == "__main__":
    main(*sys.argv[1:])
