import pickle

import numpy as np
import pytest
import shapely

from robonav_adv.errors import InputError
from robonav_adv.robot import Robot
from robonav_adv.simulation import Room
from robonav_adv.simulation.config import ScenarioOptions, create_environment

LIDAR = {"count": 4, "first_degrees": 0, "last_degrees": 270}
ROBOT = Robot.parse_values({"radius": 0.2, "lidar": LIDAR})
# The gap at the end of the partition is narrower than the robot.
DIVIDED = Room.from_floor("divided", shapely.box(0, 0, 8, 4) - shapely.box(3.9, 0.3, 4.1, 4))
HEADER = "x,y,heading,goal_x,goal_y\n"


def load_scenarios(episodes, room=DIVIDED, scenarios=None, robot=ROBOT, **options):
    settings, options = ScenarioOptions(scenarios=scenarios), {"needs_goal": True} | options
    state = create_environment(settings, room, robot, **options).reset(episodes)
    assert (state.clearance > 0).all()
    return np.hstack([state.poses, state.goals])


def test_sampled_scenarios_are_reachable_and_uniform():
    x, y, heading, goal_x, goal_y = load_scenarios(range(300)).T
    assert ((x < 4) == (goal_x < 4)).all()
    assert np.hypot(goal_x - x, goal_y - y).min() > 1
    for values, bounds in ((x, (0, 8)), (y, (0.4, 3.6)), (heading, (-np.pi, np.pi))):
        assert np.histogram(values, 4, bounds)[0].min() > 50


def test_sampled_scenario_depends_only_on_seed_and_episode():
    scenarios = load_scenarios(range(9))
    np.testing.assert_array_equal(load_scenarios([8, 2]), scenarios[[8, 2]])
    assert (load_scenarios(range(9), seed=1)[:, 2] != scenarios[:, 2]).all()
    without_goal = load_scenarios(range(9), needs_goal=False)
    np.testing.assert_array_equal(without_goal[:, :3], scenarios[:, :3])
    assert np.isnan(without_goal[:, 3:]).all()


@pytest.mark.parametrize(("scenarios", "needs_goal"), [("random", True), ("wall", False)])
def test_environment_gives_same_episodes_after_pickling(scenarios, needs_goal):
    """`simulate` uses worker processes only for an environment that can be pickled."""
    settings = ScenarioOptions(scenarios=scenarios)
    environment = create_environment(settings, DIVIDED, ROBOT, needs_goal=needs_goal)
    restored = pickle.loads(pickle.dumps(environment))
    np.testing.assert_equal(restored.reset(range(3)), environment.reset(range(3)))


def test_sampled_goal_is_near_by_path_in_warehouse():
    shelves = shapely.union_all([shapely.box(x, 2, x + 0.2, 48) for x in range(2, 50, 2)])
    room = Room.from_floor("warehouse", shapely.box(0, 0, 50, 50) - shelves)
    x, y, _, goal_x, goal_y = load_scenarios(range(40), room, duration=40).T
    assert 3 < np.hypot(goal_x - x, goal_y - y).max() < 4.4
    assert (x // 2 == goal_x // 2)[np.abs(y - 25) < 18].all()
    assert min(np.ptp(x), np.ptp(y)) > 40


def test_sonar_robot_starts_at_wall_by_default(robot):
    default, wall, random = (
        load_scenarios(range(5), scenarios=source, robot=robot, needs_goal=False)[:, :3]
        for source in (None, "wall", "random")
    )
    assert (default == wall).all()
    assert (default != random).all()


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (HEADER + "1,2,-0.5,3,1.5", "utf-8"),
        ("X;Y;Heading;Goal X;Goal Y\r\n1;2;-0,5;3;1,5\r\n;;;;\r\n", "utf-8-sig"),
        ("x (m)\ty (m)\tyaw [rad]\tgoal_x\tgoal_y\n1\t2\t-0.5\t3\t1.5\n", "utf-16"),
        (",goal_y,goal_x,name,heading,y,x\n0,1.5,3,door,-0.5,2,1\n", "utf-8"),
        ("# x y heading goal_x goal_y\n1.0e+00 2.0e+00 -5.0e-01 3.0e+00 1.5e+00\n", "utf-8"),
        (
            'Lab test\n\n"x", "y", "heading", "goal_x", "goal_y",\n# door\n1, 2, -.5, 3, 1.5,\n',
            "utf-8",
        ),
        ("x,y,heading_deg,goal_x,goal_y\n1,2,-28.64788976,3,1.5\n", "utf-8"),
        ("1,2,-0.5,3,1.5\n", "utf-8"),
    ],
)
def test_scenario_file_gives_same_values_in_any_dialect(tmp_path, text, encoding):
    (path := tmp_path / "scenarios.csv").write_bytes(text.encode(encoding))
    np.testing.assert_allclose(load_scenarios(range(2), scenarios=path), [[1, 2, -0.5, 3, 1.5]] * 2)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEADER + "1,1,0,2,2\n0.1,1,0,2,2", r"row 3, x, y: 0.1, 1 .*inside a wall.*0.2 m"),
        (HEADER + "100,1,0,2,2", r"row 2, x, y: 100, 1 is outside .*x 0 to 8"),
        (HEADER + "1,1,0,4,2", r"row 2, goal_x, goal_y: 4, 2 .*inside an obstacle"),
        (HEADER + "1,1,0,6,2", r"row 2, goal_x, goal_y: 6, 2 is unreachable"),
        (HEADER + "1,1,90,2,2", r"row 2, heading: 90 is evidently in degrees; expected radians"),
        (HEADER + "1,1,0,2,", r"row 2, goal_y: ''; expected a finite number"),
        (HEADER + "1,nan,0,2,2", r"row 2, y: 'nan'; expected a finite number"),
        (HEADER + "1,5,1,0,2,2", r"row 2: 6 columns; expected 5"),
        (HEADER + "1,1,0,2,2\n1,1,0,,", r"row 3, goal_x, goal_y: .*the policy expects a goal"),
        ("x,y,heading\n1,1,0", r"row 2, goal_x, goal_y: .*the policy expects a goal"),
        ("x,y,heading,goal_x\n1,1,0,2", "no column goal_y"),
        ("x,y,heading,target_x,target_y\n1,1,0,2,2", "unknown column 'target_x'"),
        ("1,1,0,2", "expected the columns x,y,heading"),
        (HEADER, "has no scenario"),
    ],
)
def test_invalid_scenario_file_is_rejected(tmp_path, text, message):
    (path := tmp_path / "scenarios.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        load_scenarios(0, scenarios=path)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"scenarios": "wall"}, "'wall' has no goal"),
        ({"scenarios": "missing.csv"}, "missing.csv: No such file"),
        ({"room": Room.from_floor("box", shapely.box(0, 0, 0.3, 0.3))}, "no start pose"),
        ({"room": Room.from_floor("box", shapely.box(0, 0, 0.5, 0.5))}, "no reachable goal"),
    ],
)
def test_impossible_scenarios_are_rejected(options, message):
    with pytest.raises(InputError, match=message):
        load_scenarios(0, **options)
