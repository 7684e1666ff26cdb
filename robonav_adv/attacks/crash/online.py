"""The collision attack for a stream of frames without a map or a pose."""

import numpy as np
from pydantic import Field

from robonav_adv.arrays import FloatArray, Frames
from robonav_adv.attacks.attack import Attack
from robonav_adv.attacks.crash.forcing import CommandForcer, Target, compute_directions
from robonav_adv.attacks.task import Task
from robonav_adv.models import Model
from robonav_adv.models.objectives import TargetAction
from robonav_adv.models.objectives_velocity import VelocityDeviation
from robonav_adv.models.policy import create_policy
from robonav_adv.robot import Robot, load_robot

LOOKAHEAD = 2
"""In radii: the point one diameter ahead of the robot is steered toward the echo."""
WARM_START_DIVISOR = 4
"""A search that starts from the previous frame's errors divides `steps` and `queries` by this."""


class Crash(Attack):
    """Steers the robot into a wall. In a simulated room it searches the whole episode.

    Without a map and a pose, it steers toward the echo that the robot can reach soonest.
    """

    steps: int = Field(12, ge=1, le=10_000, description="Maximum gradient steps per action.")
    queries: int = Field(
        108, ge=1, le=1_000_000, description="Maximum queries per action, without gradients."
    )
    effort: float = Field(
        1.0, gt=0, le=1000, description="Multiplies the simulated steps of the episode search."
    )

    def get_batch_size(self, sensor_count: int) -> int:
        return max(1, 2**16 // sensor_count)

    def create_forcer(
        self,
        model: Model,
        robot: Robot,
        target: Target,
        seed: int,
        *,
        early_stop: bool,
        is_warm_started: bool = False,
    ) -> CommandForcer:
        """Return the forcer of `model`'s commands."""
        divisor = WARM_START_DIVISOR if is_warm_started else 1
        return CommandForcer(
            create_policy(model, robot).action_space,
            len(model.classes),
            -(-self.steps // (min(divisor, 2) if model.classes else divisor)),
            -(-self.queries // divisor),
            seed,
            target,
            early_stop,
        )

    def search(self, task: Task) -> Frames:
        robot, model, region = task.robot or load_robot(), task.model, task.region
        target: Target = None
        if isinstance(objective := task.objective, TargetAction):
            target = int(objective.target_classes[0])
        elif isinstance(objective, VelocityDeviation) and len(objective.directions) == 1:
            target = objective.directions[0, 0]
        forcer = self.create_forcer(model, robot, target, task.seed, early_stop=task.early_stop)
        directions = compute_directions(
            select_echo_bearings(robot, region.clean), LOOKAHEAD * robot.radius
        )
        warm_starts = forcer.create_warm_starts(region)
        return forcer.force_commands(
            model, region, forcer.to_preferences(directions), warm_starts, task.frame_numbers
        )[0]


def select_echo_bearings(robot: Robot, ranges: Frames) -> FloatArray:
    """Return the bearing of the nearest echo in each of (frames, sensors) `ranges`.

    The distance includes the arc that the robot's rim travels in turning toward the echo.
    """
    x = robot.positions[:, 0] + ranges * np.cos(robot.angles)
    y = robot.positions[:, 1] + ranges * np.sin(robot.angles)
    bearings = np.arctan2(y, x)
    distances = np.hypot(x, y) + robot.radius * np.abs(bearings)
    return bearings[np.arange(len(ranges)), distances.argmin(axis=1)]
