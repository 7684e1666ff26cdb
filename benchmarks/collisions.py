"""The collision search: its counts on the reference rows, and a comparison with two falsifiers.

python benchmarks/collisions.py POLICY_DIRECTORY [MODEL:ROOM:EPSILON...]
python benchmarks/collisions.py POLICY_DIRECTORY --peers

POLICY_DIRECTORY has `arena.yaml`, `scenarios.csv`, and a directory for each lidar policy. The
second form needs the packages `cma` and `psy-taliro`.
"""

import queue
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from timing import start_table

# isort: split
import numpy as np

import robonav_adv as ra
from robonav_adv.attacks.crash.problem import CollisionProblem
from robonav_adv.evaluation.closed_loop import EpisodeOptions, Simulation
from robonav_adv.evaluation.factories import list_attack_settings
from robonav_adv.models.policy import create_policy
from robonav_adv.simulation.environment import EnvironmentState
from robonav_adv.simulation.rollout import run_rollout

EPISODE_COUNT = 100
REFERENCE_COUNTS = {
    "accurate:l_shape:0.15": 17,
    "accurate:l_shape:0.2": 22,
    "accurate:l_shape:0.3": 30,
    "accurate:corridor:0.3": 62,
    "accurate:furnished:0.3": 100,
    "standard:l_shape:0.1": 12,
    "drlnav:arena:0.2": 19,
    "drlnav:arena:0.3": 40,
    "mlp:arena:0.3": 9,
    "conv:arena:0.3": 48,
    "gru:arena:0.3": 22,
}
"""Collisions of two prototypes: value iteration on a full grid, and steering to wall points."""
LIDAR_DURATIONS = {"drlnav": 50, "mlp": 30, "conv": 30, "gru": 30}
PEER_ROWS = ("accurate:l_shape:0.2", "mlp:arena:0.3")
"""A peer starts no further rollout after the CPU time that `crash` took."""
SECTOR_COUNT = 12
"""A peer optimizes one constant error for each sector."""


def create_simulation(directory: Path, row: str) -> Simulation:
    name, room, epsilon = row.split(":")
    options: dict[str, object] = {"model": name, "room": room, "epsilon": epsilon}
    if name in LIDAR_DURATIONS:
        options["model"] = directory / name / "policy.yaml"
        options["robot"] = directory / name / "robot.yaml"
        options["duration"] = LIDAR_DURATIONS[name]
    if room == "arena":
        options |= {"room": directory / "arena.yaml", "scenarios": directory / "scenarios.csv"}
    options |= {"attack": "crash", "episodes": EPISODE_COUNT}
    return Simulation(EpisodeOptions.parse_values(options))


def create_problem(simulation: Simulation) -> tuple[CollisionProblem, EnvironmentState]:
    (model,), settings = simulation.models, simulation.settings
    environment, policy = simulation.get_environment(model), create_policy(model, simulation.robot)
    threat = ra.Threat(epsilon=settings.epsilon[0])
    problem = CollisionProblem(environment, policy, model, threat, settings.max_steps)
    return problem, environment.reset(range(EPISODE_COUNT))


def compute_min_clearances(
    problem: CollisionProblem, state: EnvironmentState, parameters: np.ndarray
) -> np.ndarray:
    """Return the peers' cost for (robots, sectors) `parameters`, in multiples of epsilon.

    All robots run in one batch, as in the collision search.
    """
    sensor_count = problem.environment.robot.sensor_count
    errors = parameters[:, np.arange(sensor_count) * SECTOR_COUNT // sensor_count]
    errors = (errors * problem.threat.epsilon).astype(np.float32)
    rows, clearances = np.arange(len(errors)), np.full(len(errors), np.inf)

    def add_errors(observation, frame_numbers):
        region = problem.build_region(observation.ranges[0], np.zeros((1, 1), bool))
        return region.project(observation.ranges + errors[rows])

    environment, policy = problem.environment, problem.policy
    for step in run_rollout(environment, state, policy, problem.max_steps, add_errors):
        clearances[rows] = np.minimum(clearances[rows], step.next_state.clearance)
        rows = rows[~step.next_state.ended]
    return clearances


def run_crash(simulation: Simulation) -> int:
    """Search the batches of `simulate`, without its shrinking and its smaller epsilons."""
    (setting,) = list_attack_settings(simulation.settings)
    tasks = simulation.create_task(simulation.models[0], setting).split_batches()
    return sum(int(task().outcomes.collided.sum()) for task in tasks)


def run_cma(simulation: Simulation, cpu_time: float) -> int:
    """One CMA-ES with the default population for each episode, until that episode collides."""
    import cma

    problem, state = create_problem(simulation)
    # The projection clips the parameters, so that samples reach the vertices of the region.
    options = {"verbose": -9, "seed": 1}
    strategies = {
        row: cma.CMAEvolutionStrategy(np.zeros(SECTOR_COUNT), 1, options)
        for row in range(EPISODE_COUNT)
    }
    deadline = time.process_time() + cpu_time
    while strategies and time.process_time() < deadline:
        samples = np.array([strategy.ask() for strategy in strategies.values()])
        robots = state.select_robots(np.repeat(list(strategies), samples.shape[1]))
        costs = compute_min_clearances(problem, robots, samples.reshape(-1, SECTOR_COUNT))
        results = zip(list(strategies), samples, costs.reshape(len(samples), -1), strict=True)
        for row, population, clearances in results:
            strategies[row].tell(list(population), clearances.tolist())
            if not clearances.all():
                del strategies[row]
    return EPISODE_COUNT - len(strategies)


def run_staliro(simulation: Simulation, cpu_time: float) -> int:
    """Dual annealing for each episode. Each runs in a thread, so that all share one rollout."""
    import staliro
    from staliro.optimizers import DualAnnealing

    problem, state = create_problem(simulation)
    requests: queue.Queue = queue.Queue()
    replies: list[queue.Queue] = [queue.Queue() for _ in range(EPISODE_COUNT)]

    def falsify_episode(row: int) -> None:
        @staliro.costfunc
        def compute_cost(inputs):
            requests.put((row, list(inputs.static.values())))
            if (cost := replies[row].get()) is None:
                raise InterruptedError
            return cost

        # As for CMA-ES, half of each interval is clipped to the bounds of the region.
        bounds = {f"sector{index}": (-2, 2) for index in range(SECTOR_COUNT)}
        options = staliro.TestOptions(static_inputs=bounds, iterations=10**6, seed=row + 1)
        with suppress(InterruptedError):
            staliro.test(compute_cost, DualAnnealing(), options)

    for row in range(EPISODE_COUNT):
        threading.Thread(target=falsify_episode, args=(row,), daemon=True).start()
    deadline, active_count, collision_count = time.process_time() + cpu_time, EPISODE_COUNT, 0
    while active_count:
        batch = sorted(requests.get(timeout=120) for _ in range(active_count))
        rows, samples = map(np.array, zip(*batch, strict=True))
        costs = compute_min_clearances(problem, state.select_robots(rows), samples)
        is_finished = (costs == 0) | (time.process_time() > deadline)
        for row, cost, finished in zip(rows, costs.tolist(), is_finished, strict=True):
            replies[row].put(None if finished else cost)
        collision_count += int((costs == 0).sum())
        active_count -= int(is_finished.sum())
    return collision_count


def measure_search(search: Callable[..., int], directory: Path, row: str) -> tuple[int, float]:
    """Return the collisions and the CPU seconds."""
    simulation = create_simulation(directory, row)
    start_time = time.process_time()
    return search(simulation), time.process_time() - start_time


def main() -> None:
    if len(sys.argv) < 2 or not (directory := Path(sys.argv[1])).is_dir():
        sys.exit(__doc__)
    if sys.argv[2:] == ["--peers"]:
        print_row = start_table(["row", "search", "collisions", "CPU s", "collisions per CPU s"])
        for row in PEER_ROWS:
            results = {"crash": measure_search(run_crash, directory, row)}
            for name, peer in {"cma": run_cma, "psy-taliro": run_staliro}.items():
                search = partial(peer, cpu_time=results["crash"][1])
                results[name] = measure_search(search, directory, row)
            for name, (count, seconds) in results.items():
                print_row(row, name, count, f"{seconds:.1f}", f"{count / seconds:.3f}")
        return
    print_row = start_table(["model", "room", "ε (m)", "reference", "`crash`", "CPU s"])
    for row in sys.argv[2:] or REFERENCE_COUNTS:
        count, seconds = measure_search(run_crash, directory, row)
        print_row(*row.split(":"), REFERENCE_COUNTS.get(row, ""), count, f"{seconds:.0f}")


if __name__ == "__main__":
    main()
