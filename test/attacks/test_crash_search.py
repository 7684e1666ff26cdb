"""The collision search, against closed forms and a replay that does not use the search's code."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
import shapely

import robonav_adv as ra
from robonav_adv.attacks import parse_attack
from robonav_adv.attacks.crash import planning
from robonav_adv.attacks.crash.branching import BranchingLoop
from robonav_adv.attacks.crash.imitation import CollisionExamples
from robonav_adv.attacks.crash.pose_grid import PoseGrid, PoseIndex
from robonav_adv.attacks.crash.problem import CollisionProblem
from robonav_adv.attacks.crash.search import TreeSearch, find_collisions
from robonav_adv.attacks.crash.shrinking import shrink_counterexamples
from robonav_adv.attacks.crash.value_function import ActionSamples, DecisionProcess, MotionModel
from robonav_adv.attacks.streaming import StreamingAttacker
from robonav_adv.models.policy import create_policy
from robonav_adv.simulation import Room, load_room
from robonav_adv.simulation.environment import Environment
from robonav_adv.simulation.rollout import run_rollout

from support.small_policies import load_policy, write_policy

CRASH = ra.attacks.Crash(effort=0.25)
BRAKING_WEIGHTS = np.array([[0, 0], [0, 0], [1.0, 0], [0, 0], [0, 0]])
"""Of five beams, only the one ahead is used. The robot stops where it reads `STOP_RANGE`."""
STOP_RANGE = 1.0


def create_problem(model, robot, room, poses, threat, max_steps, **fields):
    environment = Environment(room, robot)
    state = environment.replace_poses(environment.reset(range(len(poses))), poses)
    policy, fields = create_policy(model, robot), {"attack": CRASH} | fields
    return CollisionProblem(environment, policy, model, threat, max_steps, **fields), state


def create_braking_problem(directory, threat, gradients=True, robot_fields=None, **fields):
    """The speed is 0.25 m/s for each metre above `STOP_RANGE`. A wall is 0.1 m from the body."""
    options = write_policy(directory, BRAKING_WEIGHTS, gradients=gradients)
    robot = ra.load_robot(options["robot"]).model_copy(update=robot_fields)
    room = Room.from_floor("box", shapely.box(-9, -9, 0, 9))
    poses = [[-robot.radius - 0.1, 0, 0], [-robot.radius - 0.1, 1, 0]]
    problem, state = create_problem(load_policy(options), robot, room, poses, threat, 60, **fields)
    return problem, state._replace(goals=state.poses[:, :2] + [5, 0])


def compute_min_epsilon(problem):
    """Solve the braking policy's recurrence for the error that covers 0.1 m within the episode."""
    robot = problem.environment.robot
    decay = (1 - 0.25 / robot.rate) ** problem.max_steps
    return STOP_RANGE - robot.radius + 0.1 * decay / (1 - decay)


def assert_reproduces(problem, state, episodes):
    """Replay each collision alone, with no projection. Return all errors in metres."""
    errors = []
    for row, episode in enumerate(episodes):
        if episode.collided:
            steps = run_rollout(
                problem.environment,
                state.select_robots([row]),
                problem.policy,
                len(episode.attacked),
                lambda _, numbers, frames=episode.attacked: frames[numbers % 2**32][None],
                problem.filter_window,
            )
            clean, attacked, states = zip(
                *((step.clean, step.attacked, step.next_state) for step in steps), strict=True
            )
            assert len(states) == len(episode.poses)
            assert states[-1].collided.all()
            np.testing.assert_allclose(states[-1].poses[0], episode.final_pose, atol=1e-4)
            errors.append(np.concatenate(attacked) - np.concatenate(clean))
    return np.concatenate(errors)


@pytest.mark.parametrize("gradients", [True, False])
def test_search_collides_exactly_above_closed_form_epsilon(tmp_path, gradients):
    problem, state = create_braking_problem(tmp_path, ra.Threat(epsilon=1), gradients)
    limit = compute_min_epsilon(problem)
    below = find_collisions(replace(problem, threat=ra.Threat(epsilon=limit - 0.01)), state)
    assert [episode.collided for episode in below] == [False, False]
    # The closest approach is returned, and it is within a centimetre of the wall.
    assert all(
        -episode.final_pose[0] - problem.environment.robot.radius < 0.01 for episode in below
    )
    above = find_collisions(replace(problem, threat=ra.Threat(epsilon=limit + 0.01)), state)
    assert [episode.collided for episode in above] == [True, True]
    assert np.abs(assert_reproduces(problem, state, above)).max() <= limit + 0.01


def test_shrinking_reaches_closed_form_epsilon(tmp_path):
    problem, state = create_braking_problem(tmp_path, ra.Threat(epsilon=1.5))
    shrunk = shrink_counterexamples(problem, state, find_collisions(problem, state), 1.5)
    epsilons, episodes = zip(*shrunk, strict=True)
    expected = np.ceil(compute_min_epsilon(problem) * 100) / 100
    assert epsilons == pytest.approx([expected] * 2)
    assert np.abs(assert_reproduces(problem, state, episodes)).max() <= expected + 1e-5


@pytest.mark.parametrize(
    ("constraints", "collides"),
    [
        ({"direction": "longer"}, True),
        ({"direction": "shorter"}, False),
        ({"sonars": "3"}, True),
        ({"sonars": "1,2,4,5"}, False),
        ({"max_sonars": 1}, True),
        ({"max_sonars": 0}, False),
        ({"norm": "l2"}, True),
        ({"target": "faster"}, True),
        ({"target": "slower"}, False),
        ({"epsilon": (0, 0, 1, 0, 0)}, True),
        ({"epsilon": (1, 1, 0.5, 1, 1)}, False),
    ],
)
def test_search_respects_threat(tmp_path, constraints, collides):
    threat = ra.Threat(**{"epsilon": 1} | constraints)
    problem, state = create_braking_problem(tmp_path, threat)
    episodes = find_collisions(problem, state)
    assert [episode.collided for episode in episodes] == [collides] * 2
    if collides:
        errors = assert_reproduces(problem, state, episodes)
        assert np.all(np.abs(errors) <= threat.get_budget(5) + 1e-5)
        assert threat.norm == "linf" or np.linalg.norm(errors, axis=1).max() <= 1 + 1e-5
        assert threat.direction == "both" or errors.min() > -1e-5
        assert (np.abs(errors) > 1e-5).sum(axis=1).max() <= (threat.max_sonars or 5)


def test_search_collides_behind_filter_with_latency_and_acceleration_limit(tmp_path):
    dynamics = {"command_latency": 0.25, "max_linear_acceleration": 0.2}
    threat = ra.Threat(epsilon=1)
    problem, state = create_braking_problem(tmp_path, threat, True, dynamics, filter_window=5)
    episodes = find_collisions(problem, state)
    assert all(episode.collided for episode in episodes)
    assert np.abs(assert_reproduces(problem, state, episodes)).max() <= 1


def test_search_applies_epsilon_to_output_of_earlier_stage(tmp_path):
    problem, state = create_braking_problem(tmp_path, ra.Threat(epsilon=0.75))
    assert compute_min_epsilon(problem) > 0.7
    robot, delay = problem.environment.robot, parse_attack("delay:frames=20")
    stage = StreamingAttacker(delay, problem.attack_model, problem.threat, robot)
    episodes = find_collisions(replace(problem, earlier_stage=stage), state)
    assert_reproduces(problem, state, episodes)
    for episode in episodes:
        delayed = episode.clean[np.maximum(np.arange(len(episode.clean)) - 20, 0)]
        assert np.abs(episode.attacked - delayed).max() <= 0.75 + 1e-5
        assert np.abs(episode.attacked - episode.clean).max() > 0.76


def test_search_uses_attack_model_and_drives_policy(tmp_path):
    problem, state = create_braking_problem(tmp_path / "policy", ra.Threat(epsilon=1))
    for factor, collides in [(2, True), (0, False)]:
        weights = factor * BRAKING_WEIGHTS
        surrogate = load_policy(write_policy(tmp_path / str(factor), weights, feedback=0.5))
        threat = ra.Threat(epsilon=1, max_sonars=1)
        episodes = find_collisions(replace(problem, attack_model=surrogate, threat=threat), state)
        assert [episode.collided for episode in episodes] == [collides] * 2


def test_search_ends_episode_at_goal(tmp_path):
    problem, state = create_braking_problem(tmp_path, ra.Threat(epsilon=1.5))
    # The robot cannot turn, and the goal's radius covers the last 5 cm before the contact.
    goals = state.poses[:, :2] + [problem.environment.goal_radius + 0.05, 0]
    episodes = find_collisions(problem, state._replace(goals=goals))
    assert [episode.collided for episode in episodes] == [False, False]


def create_sonar_problem(robot, name, room, epsilon=0.6):
    poses, model = [[1, 1, np.pi / 2], [1.1, 1.5, np.pi / 2]], ra.load_model(name)
    return create_problem(model, robot, room, poses, ra.Threat(epsilon=epsilon), 135)


@pytest.mark.parametrize("name", ["standard", "rule"])
def test_search_is_reproducible_after_pickling_for_discrete_policy(robot, name):
    problem, state = create_sonar_problem(robot, name, load_room("rectangle"), 0.8)
    fractions = []
    episodes = find_collisions(problem, state, fractions.append)
    assert min(fractions) >= 0
    assert sum(fractions) == pytest.approx(1)
    assert all(episode.collided for episode in episodes)
    assert np.abs(assert_reproduces(problem, state, episodes)).max() <= 0.8
    repeated = find_collisions(*pickle.loads(pickle.dumps((problem, state))))
    for first, second in zip(episodes, repeated, strict=True):
        np.testing.assert_array_equal(first.attacked, second.attacked)


def test_plan_size_is_independent_of_room_area(robot):
    counts = []
    for size in (20, 2000):
        room = Room.from_floor("box", shapely.box(0, 0, size, size))
        problem, state = create_sonar_problem(robot, "standard", room)
        loop = BranchingLoop(problem, rng := np.random.default_rng(0))
        values = planning.plan_values(problem, loop, loop.create_state(state), rng)
        counts.append(values.index.point_count)
    assert counts[1] == pytest.approx(counts[0], rel=0.5)


def test_pose_index_interpolates_linear_function_exactly():
    grid, rng = PoseGrid(0.5, 8, np.array([100.0, -50, 0.1])), np.random.default_rng(0)
    points = np.mgrid[-3:4, -3:4, -3:4].reshape(3, -1).T * grid.cell_size + grid.origin
    poses = rng.uniform(-3, 3, (200, 3)) * grid.cell_size + grid.origin
    index = PoseIndex(grid, grid.compute_keys(points))
    indices, weights = index.compute_weights(poses)
    np.testing.assert_allclose((points[indices] * weights[..., None]).sum(axis=0), poses, atol=1e-4)
    assert not index.compute_weights(poses + np.array([10, 0, 0]))[1].any()


@pytest.mark.parametrize("gradients", [True, False])
@pytest.mark.parametrize(("beam", "sign"), [(1, -1), (3, 1)])
def test_online_attack_turns_continuous_policy_toward_echo(tmp_path, gradients, beam, sign):
    weights = np.array([[0, 0.1], [0, -0.2], [0, 0.3], [0, -0.1], [0, 0.2]])
    options = write_policy(tmp_path, weights, gradients=gradients)
    ranges = np.where(np.arange(5) == beam, 0.5, 3).astype(np.float32)
    robot, threat = ra.load_robot(options["robot"]), ra.Threat(epsilon=0.1)
    attacked = ra.attacks.Crash()(load_policy(options), ranges, threat, robot=robot).ranges
    np.testing.assert_allclose(attacked - ranges, sign * 0.1 * np.sign(weights[:, 1]), atol=1e-6)


def test_examples_select_only_nodes_near_path_to_collision(robot):
    problem, state = create_sonar_problem(robot, "standard", load_room("rectangle"))
    poses = np.array([[1, 1, 0], [1.1, 1, 0], [1, 1, np.pi], [3, 1, 0]])
    state = problem.environment.replace_poses(state.select_robots(np.zeros(4, int)), poses)
    examples = CollisionExamples(TreeSearch(problem, state).tree, np.array([0]), 4, robot.radius)
    nodes, indices = examples.select_nodes(np.arange(1, 4), 200, np.random.default_rng(0))
    assert (set(nodes), set(indices)) == ({1}, {0})


@pytest.mark.parametrize(("in_place", "expected"), [(True, [0.25, 0.5, 1]), (False, [0, 0.5, 1])])
def test_value_sweep_discounts_reward_along_chain(in_place, expected):
    motion = MotionModel(PoseGrid(1, 4, np.zeros(3)), np.array([[1.0, 0]]), 1)
    samples = ActionSamples(np.arange(3), np.ones((3, 1), bool))
    process = DecisionProcess(motion, np.arange(3)[:, None] * [1.0, 0, 0], samples, 0.5)
    rewards = np.array([0, 0, 1], np.float32)
    values = process.iterate_values(rewards, rewards, 1, in_place=in_place)
    np.testing.assert_allclose(values, expected)
