import csv
import json
import shlex
import shutil
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

import robonav_adv as ra
from robonav_adv.campaigns import job_types
from robonav_adv.recordings import write_table

from support.campaigns import SINGLE_EXPERIMENT, run_campaign, run_experiment, write_file
from support.command_line import run_main

# The rule flips where the wall ahead is within 0.1 m of 0.9005 m: on frames 75 to 124 of 200.
RULE_CAMPAIGN = """\
models: [rule]
experiments:
  "=<wall>":
    kind: evaluate
    recordings: [approach.csv]
    attacks: [blackbox]
    epsilon: [0.01, 0.1]
    threats: [{sonars: 13}]
    marks: [{figure: robust_accuracy, %s}]
"""


@pytest.mark.parametrize(
    ("bound", "passed"),
    [
        ("at_least: 0.69", True),
        ("at_least: 0.75", False),
        ("at_least: 0.751", False),
        ("at_least: 0.9, epsilon: 0.01", True),
        ("at_least: 0.9, up_to: 0.01", True),
        ("at_least: 0.9, up_to: 0.1", False),
    ],
)
def test_threshold_applies_to_every_covered_row(bound, passed):
    assert run_campaign(RULE_CAMPAIGN % bound).passed is passed


def test_failed_threshold_exits_1_and_reports_failed_frames(capsys):
    path = write_file(RULE_CAMPAIGN % "at_least: 0.9")
    assert run_main("campaign", path, "--out", "run", "--workers", 1) == 1
    assert "frames 75-124" in capsys.readouterr().out
    suites = ElementTree.parse("run/junit.xml").getroot()
    assert (suites.get("tests"), suites.get("failures")) == ("1", "1")
    assert suites.find("testsuite").get("name") == "=<wall>"
    assert "frames 75-124" in suites.find(".//failure").get("message")
    with Path("run/misses.csv").open() as file:
        [failure] = csv.DictReader(file)
    assert (failure["experiment"], failure["first"], failure["last"]) == ("'=<wall>", "75", "124")
    assert "=&lt;wall&gt;" in Path("run/report.html").read_text()
    command = json.loads(Path("run/summary.json").read_text())["marks"][0]["command"]
    assert run_main(*shlex.split(command)[1:], "--json") == 0
    assert json.loads(capsys.readouterr().out)["results"][0]["robust_accuracy"] == 0.75


def test_collision_threshold_reports_collided_episodes():
    options = "attacks: pgd, epsilon: 3, episodes: 6, duration: 6"
    result = run_campaign(
        SINGLE_EXPERIMENT
        % f"kind: simulate, {options}, marks: [{{figure: collisions, at_most: 0}}]",
        out="run",
    )
    ra.simulate(
        model="model.onnx",
        attack="pgd",
        epsilon=3,
        episodes=6,
        duration=6,
        out="expected",
    )
    with (
        Path("expected/episodes.csv").open() as episodes,
        Path("run/misses.csv").open() as failures,
    ):
        collided = [
            int(row["episode"]) for row in csv.DictReader(episodes) if row["collided"] == "1"
        ]
        ranges = [(int(row["first"]), int(row["last"])) for row in csv.DictReader(failures)]
    assert not result.passed
    assert [index for first, last in ranges for index in range(first, last + 1)] == collided != []


@pytest.mark.parametrize("origin", ["campaign", "evaluate"])
def test_baseline_threshold_allows_regression_within_tolerance_campaign(origin):
    if origin == "campaign":
        run_campaign(RULE_CAMPAIGN % "at_least: 0.5", out="previous")
    else:
        options = {"attack": "blackbox", "epsilon": "0.01,0.1", "sonars": 13}
        ra.evaluate("approach.csv", model="rule", out="previous", **options)
    summary = json.loads(Path("previous/summary.json").read_text())
    assert run_campaign(RULE_CAMPAIGN % "baseline: previous").passed
    summary["results"][1]["robust_accuracy"] = 0.76
    Path("previous/summary.json").write_text(json.dumps(summary))
    assert run_campaign(RULE_CAMPAIGN % "baseline: previous, tolerance: 0.01").passed
    assert not run_campaign(RULE_CAMPAIGN % "baseline: previous, tolerance: 0.009").passed
    with pytest.raises(ra.InputError, match=r"baseline previous has no .* with sonars 12"):
        run_campaign(RULE_CAMPAIGN.replace("13", "12") % "baseline: previous")


def test_unknown_verdicts_count_as_wrong_and_are_rerun(robot):
    ranges = np.random.default_rng(0).uniform(0.4, 2, (100, 24))
    write_table("varied.csv", ra.Recording(ranges), robot)
    text = (
        SINGLE_EXPERIMENT
        % "kind: verify, recordings: varied.csv, epsilon: 0.2, time_limit: 0, marks: [%s]"
    )
    [row] = run_campaign(text % "", out="previous").results
    assert row["unknown"]
    unproved_accuracy = (row["proved"] + 1) / row["frames"]
    result = run_campaign(text % f"{{figure: robust_accuracy, at_least: {unproved_accuracy}}}")
    assert not result.passed
    assert f"{row['unknown']} unknown verdicts counted as wrong" in result["marks"][0]["message"]
    assert result["cells_run"] == 1
    assert not run_campaign(text % "{figure: robust_accuracy, baseline: previous}").passed


def test_lost_frame_fails_threshold_even_if_metric_omits_it(monkeypatch):
    run_sweep = job_types.run_sweep

    def drop_decision(*arguments, **options):
        for outcomes in run_sweep(*arguments, **options):
            outcomes.decision[7] = outcomes.truth[7] = -1
            outcomes.command[7] = float("nan")
            yield outcomes

    monkeypatch.setattr(job_types, "run_sweep", drop_decision)
    [verdict] = run_campaign(RULE_CAMPAIGN % "at_least: 0.5")["marks"]
    assert verdict["value"] > 0.5
    assert not verdict["passed"]
    assert "frames 7;" in verdict["message"]


def test_threshold_fails_if_every_frame_is_in_training_set(uci, robot):
    write_table("training.csv", ra.Recording(uci.ranges[:50]), robot)
    experiment = {"kind": "evaluate", "recordings": "training.csv"}
    threshold = {"figure": "clean_accuracy", "at_least": 0.1}
    assert not run_experiment(experiment, [threshold], model="model.onnx").passed


def test_ranking_orders_by_accuracy_and_shares_rank_on_tie():
    shutil.copy("model.onnx", "copy.onnx")
    text = "kind: evaluate, recordings: approach.csv, attacks: none"
    result = run_campaign(SINGLE_EXPERIMENT % text, model="model.onnx,rule,copy.onnx")
    assert [(entry["rank"], entry["model"]) for entry in result["ranking"]] == [
        (1, "rule"),
        (2, "model.onnx"),
        (2, "copy.onnx"),
    ]
    assert (result["cells"], result["cells_run"]) == (3, 2)


def test_completed_output_directory_requires_overwrite():
    run_campaign(RULE_CAMPAIGN % "at_least: 0.5", out="run")
    with pytest.raises(ra.InputError, match="overwrite"):
        run_campaign(RULE_CAMPAIGN % "at_least: 0.9", out="run")
    assert 'failures="0"' in Path("run/junit.xml").read_text()
