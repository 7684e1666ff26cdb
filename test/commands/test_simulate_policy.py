"""`simulate` with goals, lidar and stateful policies."""

import numpy as np
import pytest
import shapely

import robonav_adv as ra
from robonav_adv.errors import InputError
from robonav_adv.evaluation.closed_loop import EpisodeOptions, Simulation
from robonav_adv.evaluation.episodes import recorder as episode_recorder
from robonav_adv.results.csv_files import read_episodes
from robonav_adv.robot import Robot
from robonav_adv.simulation import Room

HALL = Room.from_floor("hall", shapely.box(0, 0, 10, 4))


def simulate_constant_command(linear, angular, dynamics=None, **options):
    """Run a lidar robot whose rule always selects the given command."""
    actions = [{"name": "a", "linear": linear, "angular": angular}]
    actions.append({"name": "b", "linear": 1, "angular": 0})
    lidar = {"count": 4, "first_degrees": 0, "last_degrees": 270}
    robot = {"rate": 10, "radius": 0.2, "lidar": lidar, "actions": actions} | (dynamics or {})
    robot["rule"] = [{"sonars": [1], "within": 0.01, "action": "b"}, {"action": "a"}]
    options = {"model": "rule", "attack": "none", "room": HALL, "duration": 10} | options
    return ra.simulate(robot=Robot.parse_values(robot), **options)


@pytest.fixture
def scenarios(tmp_path):
    """At 0.5 m/s straight ahead: a goal, a collision, a timeout, and an episode without a goal."""
    path = tmp_path / "scenarios.csv"
    path.write_text("x,y,heading,goal_x,goal_y\n1,2,0,3.02,2\n8.82,2,0,1,1\n1,2,0,9,2\n1,1,0,,\n")
    return path


def test_goal_collision_and_timeout_are_counted(scenarios, tmp_path):
    result = simulate_constant_command(0.5, 0, scenarios=scenarios, out=tmp_path / "run")
    (row,), (episodes,) = result.results, read_episodes(tmp_path / "run/episodes.csv")
    keys = ("episodes", "goals_reached", "collisions", "timeouts", "stalled", "time_to_goal")
    assert [row[key] for key in keys] == [4, 1, 1, 1, 0, 3.6]
    assert row["success_rate"] == pytest.approx(1 / 3)
    assert episodes.steps.tolist() == [36, 20, 100, 100]
    np.testing.assert_allclose(episodes.progress, [1.8, 0, 5, 5], atol=1e-5)
    assert episodes.build_row() | {"sample_episode": 1} == row
    paths = {path["episode"]: (path["goal"], path["reached_goal"]) for path in result["paths"]}
    assert (paths[0], paths[3]) == (([3.02, 2], True), (None, False))
    assert "timed out before its goal in 1 of 4" in " ".join(result.lines)


def test_collision_bag_has_goal_and_odometry(scenarios, tmp_path):
    result = simulate_constant_command(0.5, 0, scenarios=scenarios, out=tmp_path / "run")
    robot = Robot.parse_values(result["robot"])
    recording = ra.read_recording(tmp_path / "run/crash", robot=robot)
    expected = np.column_stack([-7.82 - 0.05 * np.arange(20), np.full(20, -1)])
    np.testing.assert_allclose(recording.goals, expected, atol=1e-5)
    np.testing.assert_allclose(recording.velocities, [[0, 0]] + [[0.5, 0]] * 19)


def test_episode_count_above_scenario_count_is_rejected(scenarios):
    with pytest.raises(InputError, match="episodes is 5; expected at most 4"):
        simulate_constant_command(0.5, 0, scenarios=scenarios, episodes=5)


@pytest.mark.parametrize("command", [(0, 0), (0, 1), (0.1, 1.5)])
def test_robot_that_spins_or_stands_is_reported_as_stalled(command):
    result = simulate_constant_command(*command, episodes=3)
    (row,), (note,) = result.results, result.lines
    assert (row["collisions"], row["stalled"], row["success_rate"]) == (0, 3, None)
    assert "stalled in 3 of 3 episodes" in note


@pytest.mark.parametrize(
    ("circle_radius", "dynamics", "expected"),
    [(0.4, {}, 1), (0.7, {}, 0), (0.7, {"wheelbase": 0.7, "max_steering_degrees": 45}, 1)],
)
def test_robot_in_tight_circle_is_reported_as_stalled(circle_radius, dynamics, expected, tmp_path):
    (path := tmp_path / "scenarios.csv").write_text("x,y,heading\n5,1,0\n")
    (row,) = simulate_constant_command(circle_radius, 1, dynamics, scenarios=path).results
    assert (row["collisions"], row["stalled"]) == (0, expected)


def test_sample_frames_do_not_depend_on_buffer_size(shared, monkeypatch):
    directory = shared / "policies"
    robot = ra.load_robot(directory / "gru/robot.yaml").model_copy(update={"command_latency": 2})
    settings = EpisodeOptions.parse_values(
        {"model": directory / "gru/policy.yaml", "robot": robot}
        | {"room": directory / "arena.yaml", "scenarios": directory / "scenarios.csv"}
        | {"attack": "fgsm", "epsilon": 0.1, "episodes": 12, "duration": 6}
    )
    simulation = Simulation(settings)
    (buffered,) = simulation.run_sweep(simulation.models[0])
    monkeypatch.setattr(episode_recorder, "MAX_BUFFERED_READINGS", 1)
    (repeated,) = simulation.run_sweep(simulation.models[0])
    assert (episode := repeated.sample.path.episode) == buffered.sample.path.episode > 0
    assert len(repeated.frames) == buffered.episodes.steps[episode]
    for name in ("clean", "attacked", "clean_command", "command"):
        np.testing.assert_array_equal(
            getattr(repeated.frames, name), getattr(buffered.frames, name)
        )
