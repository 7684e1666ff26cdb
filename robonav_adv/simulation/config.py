"""The settings that select the episodes, and the `Environment` that they describe."""

from pathlib import Path

import numpy as np
from pydantic import Field, InstanceOf

from robonav_adv.errors import InputError
from robonav_adv.robot import Robot
from robonav_adv.settings import Settings
from robonav_adv.simulation.environment import Environment
from robonav_adv.simulation.maps.room import Room
from robonav_adv.simulation.scenarios import DEFAULT_GOAL_RADIUS, Scenarios
from robonav_adv.simulation.scenarios.random_scenarios import RandomScenarios
from robonav_adv.simulation.scenarios.scenario_file import ScenarioTable, read_scenarios
from robonav_adv.simulation.scenarios.wall_starts import WallStarts

DEFAULT_DURATION = 120.0


class ScenarioOptions(Settings):
    """The start and the goal of each episode."""

    scenarios: str | Path | InstanceOf[ScenarioTable] | None = Field(
        None,
        description="A table of x,y,heading and optionally goal_x,goal_y; `random`; or `wall`, "
        "the default for sonars without a goal.",
    )
    goal_radius: float = Field(
        DEFAULT_GOAL_RADIUS, gt=0, le=1000, description="Metres within which a goal is reached."
    )


def create_environment(
    settings: ScenarioOptions,
    room: Room,
    robot: Robot,
    seed: int = 0,
    needs_goal: bool = False,
    duration: float = DEFAULT_DURATION,
) -> Environment:
    """Return the environment with the scenarios of `settings`, or raise `InputError`.

    `needs_goal` is True if the policy reads a goal. `duration`, in seconds, limits the distance
    of a sampled goal.
    """
    source = settings.scenarios or ("random" if needs_goal or robot.is_lidar else "wall")
    scenarios: Scenarios
    if source == "random":
        goal_radius = settings.goal_radius if needs_goal else None
        scenarios = RandomScenarios(room, robot, seed, goal_radius, duration)
    elif source == "wall":
        if needs_goal:
            raise InputError("scenarios: 'wall' has no goal; the policy expects 'random' or a file")
        scenarios = WallStarts(room, robot.radius, seed)
    else:
        scenarios = table = (
            source
            if isinstance(source, ScenarioTable)
            else read_scenarios(Path(source).expanduser())
        )
        table.validate_rows(room, robot.radius, settings.goal_radius, needs_goal)
    scenarios.get_scenarios(np.zeros(1, np.int64))  # Rejects a room that is too small.
    return Environment(room, robot, seed, goal_radius=settings.goal_radius, scenarios=scenarios)
