"""Child processes of a test, such as nodes, with their logs and a unique ROS namespace."""

import json
import secrets
import signal
import subprocess
import sys

PIPELINE_NODES = ("sonar", "attack", "decision", "control", "monitor")


class NodeRunner:
    """Runs processes in `directory`. `run_type` selects the namespace of the nodes."""

    def __init__(self, directory, run_type="live"):
        self.directory, self.run_type = directory, run_type
        self.name = f"test_{secrets.token_hex(4)}"
        self.default_parameters = {"out": "run"}
        self.processes = []

    @property
    def namespace(self):
        return f"/robonav_adv/{self.run_type}/{self.name}"

    def build_ros_arguments(self, **parameters):
        """ROS parses the values of `parameters` as YAML, as in `ros2 run` and `ros2 launch`."""
        arguments = ["--ros-args", "-r", f"__ns:={self.namespace}", "--disable-external-lib-logs"]
        for name, value in (self.default_parameters | parameters).items():
            arguments += ["-p", f"{name}:={value}"]
        return arguments

    def start_process(self, command, **popen_options):
        path = self.directory / str(len(self.processes))
        with path.with_suffix(".out").open("w") as out, path.with_suffix(".log").open("w") as log:
            self.processes.append(
                subprocess.Popen(
                    command, stdout=out, stderr=log, cwd=self.directory, **popen_options
                )
            )
        return self.processes[-1]

    def start_nodes(self, *names, **parameters):
        """Start the nodes `names` in one process."""
        arguments = self.build_ros_arguments(**parameters)
        return self.start_process([sys.executable, "-m", "robonav_adv.nodes", *names, *arguments])

    def read_output(self, process):
        return (self.directory / f"{self.processes.index(process)}.out").read_text()

    def read_log(self, process):
        """Return the standard error of `process`."""
        return (self.directory / f"{self.processes.index(process)}.log").read_text()

    def format_logs(self):
        return "\n".join(f"--- {p.args}\n{self.read_log(p)[-3000:]}" for p in self.processes)

    def stop_processes(self, *processes, timeout=60):
        """Send SIGINT, and assert that each process exits cleanly."""
        for process in processes:
            process.send_signal(signal.SIGINT)
        for process in processes:
            assert process.wait(timeout) == 0, self.format_logs()
            assert "Traceback" not in self.read_log(process)

    def read_summary(self, out="run"):
        return json.loads((self.directory / out / "summary.json").read_text())

    def close(self):
        for process in self.processes:
            process.send_signal(signal.SIGCONT)
            process.terminate()
        for process in self.processes:
            try:
                process.wait(30)
            finally:
                process.kill()
