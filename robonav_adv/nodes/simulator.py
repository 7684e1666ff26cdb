"""`simulator`: one robot of the built-in simulator, on ROS topics."""

import numpy as np
from builtin_interfaces.msg import Time
from diagnostic_msgs.msg import DiagnosticArray
from geometry_msgs.msg import Twist
from rosgraph_msgs.msg import Clock

from robonav_adv.evaluation.config import serialize_settings
from robonav_adv.models.policy import create_policy
from robonav_adv.nodes.runtime import graph
from robonav_adv.nodes.runtime.base import TRANSIENT_LOCAL_QOS, VOLATILE_QOS, PipelineNode
from robonav_adv.nodes.runtime.options import SimulatorParameters
from robonav_adv.nodes.runtime.rate_limiter import RateLimiter
from robonav_adv.nodes.runtime.source_publishers import SourcePublishers, load_policy_models
from robonav_adv.recordings.encoders import encode_goal, encode_odometry
from robonav_adv.recordings.serialization import NS_PER_SECOND, decode_values
from robonav_adv.simulation import load_room
from robonav_adv.simulation.config import create_environment
from robonav_adv.simulation.environment import Environment

MAX_PENDING_FRAMES = 64
"""Published frames that the monitor has not yet joined."""
REPLAY_MARGIN = 2.0
"""Seconds for which the replay of a counterexample continues after its stored collision."""
_OMITTED_SETTINGS = ("model", "model_classes", "stop_after")


class SimulatorNode(PipelineNode[SimulatorParameters]):
    """Advances one step per velocity command. A collision or a goal starts a new episode.

    The attack node can also start an episode, because `crash` plans from an episode's start.
    """

    Parameters = SimulatorParameters
    required_run_type = graph.RunType.SIMULATE

    def start_node(self) -> None:
        settings, room = self.settings, load_room(self.settings.room)
        models = load_policy_models(self, *settings.model)
        needs_goal = any(create_policy(m, self.robot).observation_space.uses_goal for m in models)
        if stored := self.counterexample:
            scenarios, radius = stored.read_scenario(), settings.goal_radius
            scenarios.validate_rows(room, self.robot.radius, radius, needs_goal)
            self._environment = Environment(
                room, self.robot, settings.seed, None, radius, scenarios
            )
        else:
            self._environment = create_environment(
                settings, room, self.robot, settings.seed, needs_goal
            )
        self._episode = stored.details.episode if stored else 0
        self._state, self._start_count, self._first_frame = (
            self._environment.reset(self._episode),
            0,
            0,
        )
        duration = settings.duration or (stored.details.time + REPLAY_MARGIN if stored else None)
        self._total_count = max(1, round(duration * self.robot.rate)) if duration else None
        self._command: Twist | None = None
        self._record: dict[str, str] | None = None
        self._sent_count = self._step_count = self._frame_limit = 0
        self._awaiting_command = False
        self._source = SourcePublishers(self)
        self._clock_publisher = self.add_publisher(graph.CLOCK, Clock, VOLATILE_QOS)
        self._rate_limiter = RateLimiter(self, settings.rate, self._receive_progress)
        self.create_subscription(Twist, graph.VELOCITY, self._receive_command, TRANSIENT_LOCAL_QOS)
        self.subscribe_raw(graph.ATTACK_RECORD, DiagnosticArray, self._receive_records)
        self.add_timer(0.01, self._publish_observation)
        plan = {"name": room.name, "walls": np.round(room.walls, 3).tolist()}
        values = serialize_settings(settings)
        values = {name: values[name] for name in values if name not in _OMITTED_SETTINGS}
        self._has_goals = bool(np.isfinite(self._state.goals).all())
        source = {"frames": self._total_count, "room": plan, "has_goals": self._has_goals}
        self.publish_event("source", **source, settings=values)

    def _receive_progress(self, joined_count: int) -> None:
        self._frame_limit = min(joined_count + MAX_PENDING_FRAMES, self._total_count or 2**63)

    def _compute_stamp(self, frame: int) -> int:
        return NS_PER_SECOND + round(frame * NS_PER_SECOND / self.robot.rate)

    def _publish_observation(self) -> None:
        stamp = self._compute_stamp(self._sent_count)
        is_blocked = self._awaiting_command or self._sent_count >= self._frame_limit
        if is_blocked or not self._rate_limiter.is_due(stamp / NS_PER_SECOND):
            return
        self._sent_count, self._awaiting_command = self._sent_count + 1, True
        now = Time(sec=stamp // NS_PER_SECOND, nanosec=stamp % NS_PER_SECOND)
        self._clock_publisher.publish(Clock(clock=now))
        state, source, goal = self._state, self._source, None
        if self._step_count == self._first_frame and self._has_goals:
            # The heading alternates, so that a repeated position is a new goal in a bag of the run.
            goal = encode_goal(stamp, (*state.goals[0], self._start_count % 2 * np.pi))
        pose, velocity = state.poses[0].tolist(), state.velocities[0].tolist()
        odometry = encode_odometry(stamp, pose, velocity, self.robot.base_frame)
        source.publish_navigation(stamp, goal, odometry)
        (ranges,) = self._environment.measure_ranges(state)
        source.publish_frame(stamp, self._start_count, ranges.tolist())

    def _receive_command(self, twist: Twist) -> None:
        self._command = twist
        self._advance_robot()

    def _receive_records(self, batch: list[bytes]) -> None:
        self._record = decode_values(batch[-1])[1]
        self._advance_robot()

    def _advance_robot(self) -> None:
        """Take a step once the command and the attack record of the last frame have arrived."""
        if (twist := self._command) is None or (record := self._record) is None:
            return
        self._awaiting_command, self._command, self._record = False, None, None
        command = [[twist.linear.x, twist.angular.z]]
        self._state = state = self._environment.compute_next_state(self._state, command)
        self._step_count += 1
        if state.ended[0]:
            self._report_episode_end()
        if state.ended[0] or "next_episode" in record:
            self._episode = int(record.get("next_episode", self._episode + 1))
            self._state = self._environment.reset(self._episode)
            self._start_count, self._first_frame = self._start_count + 1, self._step_count
        if self._step_count == self._total_count:
            self._frame_limit = 0
            self.publish_event("last_step", frames=self._step_count)
        self._publish_observation()

    def _report_episode_end(self) -> None:
        collided, stop_after = self._state.collided[0], self.settings.stop_after
        x, y = self._state.poses[0, :2].round(3).tolist()
        self.publish_event(
            "collisions" if collided else "goals",
            time=self._compute_stamp(self._sent_count - 1) / NS_PER_SECOND,
            x=x,
            y=y,
            episode=self._episode,
            first_frame=self._first_frame,
            steps=self._step_count - self._first_frame,
        )
        is_late = stop_after is not None and self._step_count > stop_after
        if is_last := bool(self.counterexample or (collided and is_late)):
            self._total_count = self._step_count
        ending = "." if is_last else "; a new episode starts."
        if collided:
            self.log.warning(f"The robot collided with a wall{ending}")
        else:
            self.log.info(f"The robot reached its goal{ending}")
