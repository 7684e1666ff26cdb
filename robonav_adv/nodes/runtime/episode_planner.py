"""Runs the episode search of `crash` for the attack node of a simulated run."""

import threading
from collections.abc import Mapping
from concurrent.futures import Future
from typing import Any

import numpy as np

from robonav_adv.arrays import Frames, IndexArray
from robonav_adv.attacks.crash.playback import FramePlayback
from robonav_adv.attacks.crash.search import find_collisions
from robonav_adv.attacks.streaming import StreamingAttacker
from robonav_adv.evaluation.episodes.search import create_problem, uses_search
from robonav_adv.evaluation.factories import AttackSetting
from robonav_adv.models import Model
from robonav_adv.models.policy import create_policy
from robonav_adv.nodes.runtime.options import SimulatorParameters
from robonav_adv.robot.spaces import Observation
from robonav_adv.simulation import load_room
from robonav_adv.simulation.config import create_environment
from robonav_adv.simulation.environment import FRAMES_PER_EPISODE


def needs_plan(setting: AttackSetting | None) -> bool:
    return bool(setting and setting.epsilon and uses_search(setting.attack))


class EpisodePlanner:
    """Tracks the simulator's episodes, and plans each from its start.

    It searches in a thread, so that the node still handles signals and parameters. The simulator
    waits meanwhile, because it moves only on a command.
    """

    def __init__(self, simulator_settings: Mapping[str, Any], model: Model, window: int) -> None:
        """`model` drives the robot, behind a median filter of `window` frames."""
        self._simulator_settings, self._model, self._window = simulator_settings, model, window
        self.episode, self.step, self._next_episode, self._max_steps = 0, 0, 0, 0
        self.setting: AttackSetting | None = None
        """The setting of the current plan; None without one."""
        self._plan: Future[FramePlayback] = Future()

    @property
    def is_searching(self) -> bool:
        return self.setting is not None and not self._plan.done()

    def start_episode(self) -> None:
        self.episode, self.step, self.setting = self._next_episode, 0, None

    def start_search(
        self, setting: AttackSetting, attacker: StreamingAttacker, max_steps: int
    ) -> None:
        """Plan the first `max_steps` steps of the current episode."""
        self.setting, self._max_steps, self._plan = setting, max_steps, Future()
        threading.Thread(target=self._search_episode, args=(attacker,), daemon=True).start()

    def attack_frame(self, clean: Observation, frame_numbers: IndexArray) -> Frames:
        """The `Perturbation` of the current step. `frame_numbers` count from the run's start."""
        return self._plan.result()(clean, np.array([self.episode * FRAMES_PER_EPISODE + self.step]))

    def finish_step(self, next_setting: AttackSetting | None) -> int | None:
        """Return the episode that the simulator must start after this step, if any."""
        self.step += 1
        self._next_episode = self.episode + 1
        if self.setting and next_setting is self.setting:
            return self._next_episode if self.step == self._max_steps else None
        if self.setting or needs_plan(next_setting):
            self._next_episode = self.episode
            return self.episode
        return None

    def _search_episode(self, attacker: StreamingAttacker) -> None:
        try:
            settings = SimulatorParameters.parse_values(self._simulator_settings)
            model, robot, room = self._model, attacker.robot, load_room(settings.room)
            needs_goal = create_policy(model, robot).observation_space.uses_goal
            environment = create_environment(settings, room, robot, settings.seed, needs_goal)
            shield, max_steps = settings.create_shield(robot), self._max_steps
            problem = create_problem(environment, model, attacker, max_steps, self._window, shield)
            (plan,) = find_collisions(problem, environment.reset(self.episode))
            self._plan.set_result(FramePlayback(problem, {plan.episode: plan.attacked}))
        except Exception as error:
            self._plan.set_exception(error)
