"""A robot base on real rclpy that publishes sensor readings and records velocity commands."""

import time

from geometry_msgs.msg import Twist
from std_srvs.srv import SetBool

from support.polling import wait_until
from support.ros import publish_ranges

# A wall 0.7 m to the left and nothing else near, for which the rule's action is "forward".
LEFT_WALL_RANGES = [0.7 if 17 <= index <= 19 else 3.0 for index in range(24)]


class MockBase:
    """Publishes `ranges` at 20 Hz, and records each command as (time, linear, angular)."""

    period = 0.05

    def __init__(self, ros, message_type=Twist):
        self.ros, self.ranges, self.disabled_sensors = ros, list(LEFT_WALL_RANGES), set()
        self.commands = []
        self.get_status = ros.subscribe_diagnostics("drive")
        ros.node.create_subscription(
            message_type, f"{ros.prefix}/cmd_vel", self._record_command, 100
        )
        self._start_sensors()
        ros.start_timer(self._publish_ranges, self.period)

    def _start_sensors(self):
        self._publishers = self.ros.create_sensor_publishers()

    def _record_command(self, message):
        twist = getattr(message, "twist", message)
        self.commands.append((time.monotonic(), twist.linear.x, twist.angular.z))

    def _publish_ranges(self):
        ranges = [None if i in self.disabled_sensors else r for i, r in enumerate(self.ranges)]
        publish_ranges(self._publishers, ranges)

    def call_arm_service(self, armed=True):
        return self.ros.call_service("arm", SetBool, SetBool.Request(data=armed))

    def set_armed(self, armed=True):
        """Call `arm`, and repeat the call while the watchdog is discovering this base."""

        def get_final_response():
            response = self.call_arm_service(armed)
            return "the watchdog has discovered" not in response.message and response

        return wait_until(get_final_response)

    def start_moving(self):
        def try_arming():
            command_count = len(self.commands)
            self.set_armed()
            time.sleep(0.2)
            return len(self.commands) > command_count + 1 and self.commands[-1][1] > 0

        wait_until(try_arming)

    def measure_stop_latency(self, inject_fault):
        """Return the seconds from `inject_fault()` on a moving robot to the first stop command."""
        self.start_moving()
        command_count, start_time = len(self.commands), time.monotonic()
        inject_fault()
        stop_times = wait_until(
            lambda: [t for t, *speeds in self.commands[command_count:] if speeds == [0, 0]]
        )
        return stop_times[0] - start_time

    def is_stopped_and_idle(self):
        time.sleep(0.3)
        command_count = len(self.commands)
        time.sleep(0.4)
        return self.commands[-1][1:] == (0, 0) and len(self.commands) == command_count
