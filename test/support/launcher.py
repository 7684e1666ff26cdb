"""Starts node processes as `ros2 launch` does, and like it ends none on SIGTERM.

Usage: launcher.py GROUP,GROUP... ROS_ARGUMENT..., where a GROUP is NODE+NODE... in one process.
"""

import os
import subprocess
import sys

groups, *arguments = sys.argv[1:]
environment = {
    **os.environ,
    "ROBONAV_ADV_PARENT": str(os.getpid()),
    "ROBONAV_ADV_NODES": groups.replace("+", ","),
}
command = [sys.executable, "-m", "robonav_adv.nodes"]
processes = [
    subprocess.Popen([*command, *group.split("+"), *arguments], env=environment)
    for group in groups.split(",")
]
for process in processes:
    process.wait()
