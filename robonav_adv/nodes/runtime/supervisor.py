"""Runs and supervises the nodes in child processes. The calling process imports no ROS."""

import json
import math
import os
import secrets
import select
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from robonav_adv.errors import InputError
from robonav_adv.evaluation.config import serialize_settings
from robonav_adv.nodes.runtime import parent
from robonav_adv.nodes.runtime.graph import RunType
from robonav_adv.nodes.runtime.options import LiveOptions, ReplayOptions, SimulationOptions
from robonav_adv.results.run_directory import SUMMARY_FILE
from robonav_adv.settings_text import format_setting
from robonav_adv.signals import SIGNALS, defer_signals

StatusCallback = Callable[[dict[str, Any]], None]
"""Receives the monitor's status several times a second."""
Summary = dict[str, Any]
SHUTDOWN_TIMEOUT = 60


def run_replay(
    recording: str | Path, options: ReplayOptions, on_status: StatusCallback | None = None
) -> Summary:
    """Replay the table or bag `recording` through the nodes, and return the run's summary."""
    groups = [["replay", "sonar"], ["attack", "decision", "control", "monitor"]]
    return _run_pipeline(RunType.REPLAY, groups, options, on_status, recording=recording)


def run_live(options: LiveOptions) -> Summary:
    """Run the nodes on a robot. `drive` has its own process, so that no other node blocks it."""
    decision_node = "controller" if options.controller else "decision"
    groups = [["sonar"], ["attack", decision_node], ["control", "monitor", "view"], ["drive"]]
    return _run_pipeline(RunType.LIVE, groups, options, None)


def run_simulation(
    options: SimulationOptions, on_status: StatusCallback | None = None, **parameters: Any
) -> Summary:
    """Drive one simulated robot through the nodes, with any additional node `parameters`."""
    groups = [["simulator", "sonar", "drive", "attack", "decision"], ["control", "monitor"]]
    return _run_pipeline(RunType.SIMULATE, groups, options, on_status, **parameters)


def _run_pipeline(
    run_type: RunType,
    groups: list[list[str]],
    options: ReplayOptions | LiveOptions | SimulationOptions,
    on_status: StatusCallback | None,
    **inputs: Any,
) -> Summary:
    if find_spec("rclpy") is None:
        raise InputError(parent.MISSING_ROS_MESSAGE)
    sources = {**dict(options), "model": options.model[0], **inputs}
    for name in ("recording", "model", "attack_model", "robot", "room", "scenarios"):
        if not isinstance(source := sources.get(name), str | Path | None):
            actual = type(source).__name__
            raise InputError(f"{name}: node processes expect a name or a file, not a {actual}")
    if options.filter_window > 1:
        next(group for group in groups if "attack" in group).append("filter")
    namespace = f"{run_type.namespace}/{options.run_name or 'run_' + secrets.token_hex(3)}"
    with tempfile.TemporaryDirectory() as temporary_directory:
        out = (options.out or Path(temporary_directory)).expanduser()
        arguments = ["--ros-args", "-r", f"__ns:={namespace}", "--disable-external-lib-logs"]
        for name, value in {**serialize_settings(options), **inputs, "out": out}.items():
            if text := format_setting(value):
                arguments += ["-p", f"{name}:={json.dumps(text, ensure_ascii=False)}"]
        interrupted = _supervise_processes(groups, arguments, on_status)
        if interrupted and (run_type is RunType.REPLAY or not (out / SUMMARY_FILE).exists()):
            raise KeyboardInterrupt
        return json.loads((out / SUMMARY_FILE).read_text(encoding="utf-8"))


def _supervise_processes(
    groups: list[list[str]], arguments: list[str], on_status: StatusCallback | None
) -> bool:
    """Run a process for each group of nodes until all exit. Return whether a signal ended them."""
    environment = {
        "RCUTILS_CONSOLE_OUTPUT_FORMAT": "{message}",
        **os.environ,
        "PYTHONUTF8": "1",
        parent.PARENT_PID_VARIABLE: str(os.getpid()),
        parent.SUPERVISED_VARIABLE: "1",
        parent.EXPECTED_NODES_VARIABLE: ",".join(name for group in groups for name in group),
    }
    # Repeated signals must not prevent the monitor from completing the output directory.
    with defer_signals() as signals:
        children = _NodeProcesses([[*group, *arguments] for group in groups], environment)
        try:
            children.wait_for_exit(on_status, signals)
        except BaseException:
            children.request_shutdown()
            children.wait_for_exit(None, signals)
            raise
        interrupted = bool(signals)
        signals.clear()
    if children.errors:
        raise InputError(children.errors[0])
    for group, child in zip(groups, children.processes, strict=True):
        if (code := child.returncode) and not interrupted:
            raise ChildProcessError(f"the process of {', '.join(group)} exited with status {code}")
    return interrupted


class _NodeProcesses:
    """Node processes that share one output pipe."""

    def __init__(self, commands: Sequence[Sequence[str]], environment: dict[str, str]) -> None:
        read_fd, write_fd = os.pipe()
        self._output = os.fdopen(read_fd, "rb", buffering=0)
        self._partial_line, self._deadline = b"", math.inf
        self.errors: list[str] = []
        # Log lines are buffered until every node has started, so that an error is the only output.
        self._starting_count = len(commands)
        self._pending_lines: list[str] = []
        # Blocked signals wait until a child has set its handlers, and then end it cleanly.
        old_mask = signal.pthread_sigmask(signal.SIG_BLOCK, [*SIGNALS, parent.FAILURE_SIGNAL])
        try:
            self.processes = [
                subprocess.Popen(
                    [sys.executable, "-m", "robonav_adv.nodes", *command],
                    stdin=subprocess.DEVNULL,
                    stdout=write_fd,
                    stderr=write_fd,
                    env=environment,
                )
                for command in commands
            ]
        finally:
            os.close(write_fd)
            signal.pthread_sigmask(signal.SIG_SETMASK, old_mask)

    def wait_for_exit(self, on_status: StatusCallback | None, signals: Sequence[int]) -> None:
        while not self._output.closed:
            if select.select([self._output], [], [], 0.1)[0]:
                if not (chunk := self._output.read(65536)):
                    self._output.close()
                *lines, self._partial_line = (self._partial_line + chunk).split(b"\n")
                for line in lines:
                    self._parse_line(line.decode(errors="replace"), on_status)
            any_exited = {child.poll() for child in self.processes} != {None}
            if signals or self.errors or any_exited or self._deadline < math.inf:
                self.request_shutdown()
        for child in self.processes:
            child.wait()
        self._print_pending_lines()

    def request_shutdown(self) -> None:
        self._deadline = min(self._deadline, time.monotonic() + SHUTDOWN_TIMEOUT)
        failed = self.errors or any(child.returncode for child in self.processes)
        stop_signal = parent.FAILURE_SIGNAL if failed else signal.SIGTERM
        for child in self.processes:
            child.send_signal(stop_signal if time.monotonic() < self._deadline else signal.SIGKILL)

    def _parse_line(self, line: str, on_status: StatusCallback | None) -> None:
        text, prefix, payload = line.partition(parent.STATUS_PREFIX)
        if text:
            self._pending_lines.append(text)
        if prefix:
            status = json.loads(payload)
            if "error" in status:
                self.errors.append(status["error"])
            elif "started" in status:
                self._starting_count -= 1
            elif on_status:
                on_status(status)
        if not self._starting_count:
            self._print_pending_lines()

    def _print_pending_lines(self) -> None:
        lines, self._pending_lines = self._pending_lines, []
        if lines and not self.errors:
            print(*lines, sep="\n", file=sys.stderr)
