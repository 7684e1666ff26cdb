"""The process that started the nodes: whether it is alive, and status lines addressed to it."""

import json
import os
import signal
import sys
from contextlib import suppress
from typing import Any

PARENT_PID_VARIABLE = "ROBONAV_ADV_PARENT"
"""The launcher's process id. The launcher can exit before a node has read `os.getppid()`."""
SUPERVISED_VARIABLE = "ROBONAV_ADV_SUPERVISED"
"""Set by a command of this package, which parses the lines that start with `STATUS_PREFIX`."""
EXPECTED_NODES_VARIABLE = "ROBONAV_ADV_NODES"
"""Comma-separated nodes that the launcher starts. They count as lost even if they never start."""
FAILURE_SIGNAL = signal.SIGUSR1
"""Ends a node as SIGTERM does, and indicates that another node has failed."""
STATUS_PREFIX = "\x1e"
MISSING_ROS_MESSAGE = (
    "cannot import rclpy; source a ROS 2 installation, or run pip install '.[ros]' in "
    "robonav_adv's source directory. evaluate and simulate do not require ROS"
)
_INITIAL_PARENT_PID = os.getppid()


def is_supervised() -> bool:
    return SUPERVISED_VARIABLE in os.environ


def has_exited() -> bool:
    """Return whether the parent process or the launcher has exited."""
    if os.getppid() != _INITIAL_PARENT_PID:
        return True
    launcher_id = int(os.environ.get(PARENT_PID_VARIABLE, _INITIAL_PARENT_PID))
    if launcher_id == _INITIAL_PARENT_PID:
        return False
    # A launch prefix, such as a debugger, runs between the launcher and this process.
    import psutil

    return all(ancestor.pid != launcher_id for ancestor in psutil.Process().parents())


def report_status(**status: Any) -> None:
    """Send JSON-serializable `status` values to the supervising command, if there is one."""
    if is_supervised():
        with suppress(BrokenPipeError):
            os.write(sys.stdout.fileno(), f"{STATUS_PREFIX}{json.dumps(status)}\n".encode())


def report_error(message: str) -> None:
    if is_supervised():
        report_status(error=message)
    else:
        with suppress(BrokenPipeError):
            print(f"error: {message}", file=sys.stderr)
