"""The collisions of `simulate`: their files, their budgets, and their counts over epsilon."""

import json

import numpy as np
import pandas as pd
import pytest

import robonav_adv as ra
from robonav_adv.errors import InputError
from robonav_adv.evaluation.closed_loop import EpisodeOptions, Simulation
from robonav_adv.evaluation.episodes import runners as episode_runners
from robonav_adv.evaluation.episodes import table as episode_table
from robonav_adv.evaluation.episodes import tasks as episode_tasks
from robonav_adv.models.policy import create_policy
from robonav_adv.results.recovery import load_run

from support.collisions import run_lidar_simulation, run_sonar_simulation


@pytest.fixture
def no_probes(monkeypatch):
    monkeypatch.setattr(episode_table, "MAX_SEARCH_PROBES", 0)


def replay_counterexamples(result):
    """Yield each entry with its clean and attacked readings, after a loop that checks its rows."""
    values = {key: result["settings"][key] for key in EpisodeOptions.model_fields}
    simulation = Simulation(EpisodeOptions.parse_values(values))
    (model,), window = simulation.models, values["filter_window"]
    environment, policy = simulation.get_environment(model), create_policy(model, simulation.robot)
    assert result["counterexamples"]
    for entry in result["counterexamples"]:
        table = pd.read_csv(path := result.output_directory / entry["file"])
        clean = table.filter(like="clean_").to_numpy(np.float32)
        attacked = table.filter(like="attacked_").to_numpy(np.float32)
        state, policy_state = environment.reset(entry["episode"]), policy.create_state(1)
        for step, *pose, linear, angular in table.iloc[:, :6].itertuples(index=False):
            assert not state.ended[0]
            np.testing.assert_allclose(state.poses[0], pose, atol=1e-5)
            observation = environment.compute_observation(state)
            np.testing.assert_allclose(observation.ranges[0], clean[step], atol=1e-3)
            ranges = np.median(attacked[np.maximum(step - np.arange(window), 0)], axis=0)
            observation = observation._replace(ranges=ranges[None])
            outputs, policy_state = policy.compute_outputs(observation, policy_state)
            command = policy.action_space.to_velocity(outputs)
            np.testing.assert_allclose(command[0], (linear, angular), atol=1e-4)
            state = environment.compute_next_state(state, command)
        details = json.loads(path.with_suffix(".json").read_text())
        assert state.collided[0]
        assert entry["time"] == pytest.approx(len(table) / simulation.robot.rate, abs=1e-3)
        np.testing.assert_allclose(state.poses[0], details["final_pose"], atol=1e-5)
        np.testing.assert_allclose(details["clean_path"][0], table.iloc[0, 1:3], atol=1e-3)
        assert len(details["clean_commands"]) == len(table)
        yield entry, clean, attacked


@pytest.mark.parametrize(
    ("policy", "options"),
    [
        (None, {"filter_window": 3, "direction": "longer"}),
        (None, {"norm": "l2", "epsilon": 3, "epsilon_scale": [0.5] * 24}),
        (None, {"sonars": "9-21", "max_sonars": 8, "epsilon": 2}),
        (None, {"attack": "pgd:steps=5", "target": "Move-Forward"}),
        ("gru", {}),
    ],
)
def test_counterexample_collides_within_its_budget(tmp_path, shared, no_probes, policy, options):
    if policy:
        result = run_lidar_simulation(tmp_path, shared / "policies" / policy)
    else:
        result = run_sonar_simulation(tmp_path, **options)
    for entry, clean, attacked in replay_counterexamples(result):
        errors, order = attacked - clean, 2 if "norm" in options else np.inf
        sizes = np.linalg.norm(errors / options.get("epsilon_scale", 1), order, axis=1)
        assert sizes.max() <= entry["epsilon"] + 1e-5 < result["settings"]["epsilon"][0] + 2e-5
        assert np.count_nonzero(errors, axis=1).max() <= options.get("max_sonars", np.inf)
        assert errors.min() >= 0 or "direction" not in options
        assert not errors[:, np.r_[:8, 21:24]].any() or "sonars" not in options


def test_combined_counterexample_is_within_budget_of_delayed_readings(tmp_path, no_probes):
    result = run_sonar_simulation(tmp_path, attack="delay:frames=2+crash:effort=0.1")
    assert result.results[0]["information"] == "map_and_pose"
    for entry, clean, attacked in replay_counterexamples(result):
        delayed = clean[np.maximum(np.arange(len(clean)) - 2, 0)]
        assert np.abs(attacked - delayed).max() <= entry["epsilon"] + 1e-5


def test_collisions_count_at_every_larger_epsilon_and_for_crash(tmp_path):
    # With a single gradient step, the search alone is weaker than PGD.
    crash, epsilons = "crash:steps=1:effort=0.01", [0.1, 0.3, 0.5, 0.8]
    options = {"attack": [crash, "pgd:steps=5"], "target": "Move-Forward", "epsilon": epsilons}
    result = run_sonar_simulation(tmp_path, **options)
    table, entries = pd.read_csv(tmp_path / "run/episodes.csv"), result["counterexamples"]
    crash_flags, pgd_flags = collided = table["collided"].to_numpy().reshape(2, 4, 4)
    assert (np.diff(collided, axis=1) >= 0).all()
    assert (crash_flags >= pgd_flags).all()
    assert pgd_flags[0].sum() < pgd_flags[-1].sum() < 4
    assert [row["collisions"] for row in result.results] == collided.sum(axis=2).ravel().tolist()
    by_episode = {(entry["attack"], entry["episode"]): entry for entry in entries}
    for row in table.fillna("").itertuples():
        entry = by_episode.get((row.attack, row.episode), {"epsilon": np.inf})
        assert row.collided == (entry["epsilon"] <= row.epsilon)
        assert row.counterexample == (entry["file"] if row.collided else "")
        assert row.seconds == pytest.approx(entry["time"] if row.collided else 3, abs=1e-3)
    (first,) = result["crashes"]
    assert result["first_collision"]["standard"] == min(entry["epsilon"] for entry in entries)
    assert first["file"] in result.lines[0]
    assert len(ra.read_recording(tmp_path / "run" / first["bag"])) == round(first["time"] * 9)


def test_first_collision_is_smallest_epsilon_of_known_threshold(tmp_path):
    """The rule drives on only if every front reading can be lengthened beyond 0.9005 m."""
    result = run_sonar_simulation(tmp_path, model="rule", episodes=1, duration=2, epsilon=1.5)
    (entry, clean, _), *_ = replay_counterexamples(result)
    threshold = 0.9005 - clean[:, 10:15].min()
    assert threshold <= result["first_collision"]["rule"] == entry["epsilon"] < threshold + 0.1


def drive_forward(ranges):
    return np.tile([1.0, 0, 0, 0], (len(ranges), 1))


FORWARD = {"model": drive_forward, "model_classes": ra.load_robot().action_names}


def test_collision_without_attack_counts_in_every_row(tmp_path):
    result = run_sonar_simulation(tmp_path, attack="noise,jam", max_counterexamples=2, **FORWARD)
    assert [row["collisions"] for row in result.results] == [3, 3]
    assert result["first_collision"] == {"drive_forward": 0}
    entries = [(e["attack"], e["epsilon"], e["episode"]) for e in result["counterexamples"]]
    assert entries == [("noise", 0, 0), ("noise", 0, 1), ("jam", None, 0), ("jam", None, 1)]
    assert len(list((tmp_path / "run/counterexamples").glob("*.csv"))) == 4
    (tmp_path / "run/summary.json").unlink()
    assert load_run(tmp_path / "run").summary["counterexamples"] == result["counterexamples"]


def test_counterexample_has_every_step_beyond_frame_buffer(tmp_path, monkeypatch):
    monkeypatch.setattr("robonav_adv.evaluation.episodes.recorder.MAX_BUFFERED_FRAMES", 3)
    result = run_sonar_simulation(tmp_path, attack="fgsm", target="Move-Forward", epsilon=2)
    assert min(len(clean) for _, clean, _ in replay_counterexamples(result)) > 3


def test_overwrite_removes_only_previous_counterexamples(tmp_path):
    run_sonar_simulation(tmp_path, attack="none", **FORWARD)
    (notes := tmp_path / "run/counterexamples/notes.csv").write_text("mine")
    with pytest.raises(InputError, match="already exists"):
        run_sonar_simulation(tmp_path, attack="none")
    assert run_sonar_simulation(tmp_path, attack="none", overwrite=True)["counterexamples"] == []
    assert list(notes.parent.iterdir()) == [notes]


def test_interrupt_keeps_completed_epsilons_and_their_files(tmp_path, monkeypatch):
    run_task = episode_tasks.EpisodeTask.__call__

    def interrupt_last_epsilon(task, on_progress):
        if task.series.epsilon == 3:
            raise KeyboardInterrupt
        return run_task(task, on_progress)

    monkeypatch.setattr(episode_tasks.EpisodeTask, "__call__", interrupt_last_epsilon)
    with pytest.raises(KeyboardInterrupt):
        run_sonar_simulation(tmp_path, attack="fgsm", target="Move-Forward", epsilon=[2, 3])
    summary = json.loads((tmp_path / "run/summary.json").read_text())
    (row,), entries = summary["results"], summary["counterexamples"]
    assert (summary["interrupted"], row["epsilon"]) == (True, 2)
    assert row["collisions"] == sum((tmp_path / "run" / e["file"]).is_file() for e in entries) > 0


@pytest.mark.slow
def test_results_and_progress_do_not_depend_on_worker_count(tmp_path, monkeypatch, no_probes):
    monkeypatch.setattr("robonav_adv.attacks.crash.problem.MAX_BATCH_SIZE", 2)
    monkeypatch.setattr(episode_runners, "MIN_POOL_COST", 0)
    serial = run_sonar_simulation(tmp_path, workers=1)
    values = {key: serial["settings"][key] for key in EpisodeOptions.model_fields}
    simulation, fractions = Simulation(EpisodeOptions.parse_values(values)), []
    monkeypatch.setattr(episode_tasks, "plan_attacks", None)  # Only the workers can search.
    with episode_runners.open_pool_runner(2) as run_tasks:
        (result,) = simulation.run_sweep(simulation.models[0], fractions.append, run_tasks)
    assert result.episodes.build_row().items() <= serial.results[0].items()
    assert result.first_collision == serial["first_collision"]["standard"]
    assert sum(fractions) == pytest.approx(1)


def test_model_that_cannot_be_pickled_runs_in_process(tmp_path, monkeypatch):
    monkeypatch.setattr(episode_runners, "MIN_POOL_COST", 0)
    unpicklable = (index for index in range(1))
    model = {"model": lambda ranges: unpicklable and drive_forward(ranges)}
    result = run_sonar_simulation(tmp_path, attack="none,jam", workers=2, **FORWARD | model)
    assert [row["collisions"] for row in result.results] == [3, 3]


def test_notes_state_that_crash_has_only_readings(tmp_path):
    simulated = run_sonar_simulation(tmp_path, attack="crash+delay", epsilon=0.01, duration=1)
    evaluated = ra.evaluate(ra.Recording(np.ones((2, 24))), attack="crash", epsilon=0.1)
    for result in (simulated, evaluated):
        assert "used only the readings" in " ".join(result.lines)
