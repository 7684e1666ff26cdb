import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import robonav_adv as ra
from robonav_adv.recordings import write_table

from support.campaigns import run_experiment, write_file
from support.runs import create_approach_recording

SIMULATION = {"episodes": 3, "duration": 4}
ROOM = "outline: [[0, 0], [0, %d], [6, 6], [6, 0]]"


def run_comparison(experiment, metric, baseline="baseline", **options):
    """Run `experiment` with a threshold that compares `metric` with `baseline`."""
    thresholds = [{"figure": metric, "baseline": baseline}]
    return run_experiment(experiment, thresholds, out="current", **options)


def remove_input_digests():
    """Convert the baseline's summary to that of version 0.1.0."""
    path = Path("baseline/summary.json")
    summary = json.loads(path.read_bytes())
    del summary["input_digests"]
    path.write_text(json.dumps(summary), encoding="utf-8")


@pytest.mark.parametrize("origin", ["campaign", "campaign 0.1.0", "simulate"])
def test_simulation_baseline_is_rejected_with_other_settings(robot, origin):
    write_file(ROOM % 6, "room.yaml")
    write_file(robot.model_copy(update={"radius": 0.2}).model_dump_json(), "small.yaml")
    write_file(robot.model_copy(update={"name": "other"}).model_dump_json(), "renamed.yaml")
    experiment = {"kind": "simulate", "attacks": "none", "rooms": "room.yaml", **SIMULATION}
    if origin == "simulate":
        ra.simulate(model="accurate", attack="none", room="room.yaml", out="baseline", **SIMULATION)
    else:
        run_experiment(experiment, out="baseline")
    if origin == "campaign 0.1.0":
        remove_input_digests()
    for change, message in [
        ({"episodes": 2}, "episodes is 3 in the baseline and 2 in this campaign"),
        ({"duration": 1}, "duration is 4 in the baseline and 1 in this campaign"),
        ({"filter_window": 3}, "filter_window is 1 in the baseline and 3 in this campaign"),
        ({"shield": 0.3}, "shield is unset in the baseline and 0.3 in this campaign"),
        ({"threats": [{"norm": "l2"}]}, "norm is linf in the baseline and l2 in this campaign"),
        ({"attacks": "pgd:steps=3"}, "attack is none in the baseline and pgd:steps=3 in this"),
        ({"seeds": 1}, "seed is 0 in the baseline and 1 in this campaign"),
    ]:
        with pytest.raises(ra.InputError, match=message):
            run_comparison(experiment | change, "progress")
    with pytest.raises(ra.InputError, match=r"robot.radius is 0.3 in the baseline and 0.2 in"):
        run_comparison(experiment, "progress", robot="small.yaml")
    if origin != "campaign 0.1.0":
        write_file(ROOM % 7, "room.yaml")
        with pytest.raises(ra.InputError, match=r"other settings: (room.walls|content hash)"):
            run_comparison(experiment, "progress")
        write_file(ROOM % 6, "room.yaml")
    assert not Path("current").exists()
    assert run_comparison(experiment, "progress", robot="renamed.yaml").passed


@pytest.mark.parametrize(
    ("origin", "command"),
    [("campaign", "evaluate"), ("command", "evaluate"), ("command", "verify")],
)
def test_recording_baseline_is_rejected_with_other_content(robot, origin, command):
    options = {"epsilon": 0.01, "filter_window": 3}
    experiment = {"kind": command, "recordings": "approach.csv", **options}
    if origin == "campaign":
        run_experiment(experiment, out="baseline")
    else:
        getattr(ra, command)("approach.csv", model="accurate", out="baseline", **options)
    original = create_approach_recording()
    for recording, message in [
        (
            create_approach_recording(100),
            "total_frames is 200 in the baseline and 100 in this campaign",
        ),
        (replace(original, ranges=original.ranges + 0.01), "content hash|reading 1 of frame"),
        (replace(original, labels=np.full(200, "Slight-Left-Turn")), "content hash|label of frame"),
    ]:
        write_table("approach.csv", recording, robot, overwrite=True)
        with pytest.raises(ra.InputError, match=message):
            run_comparison(experiment, "robust_accuracy")
    write_table("approach.csv", original, robot, overwrite=True)
    assert run_comparison(experiment, "robust_accuracy").passed


def test_format_1_campaign_runs_and_format_1_run_is_baseline(shared):
    directory = shared / "format_1"
    assert ra.campaign(directory / "campaign.yaml", workers=1).passed
    experiment = {
        "kind": "evaluate",
        "recordings": str(directory / "frames.csv"),
        "attacks": "fgsm",
    }
    model, baseline = str(directory / "model.onnx"), str(directory / "run")
    [verdict] = run_comparison(experiment, "robust_accuracy", model=model, baseline=baseline)[
        "marks"
    ]
    assert (verdict["passed"], verdict["bound"]) == (True, 25 / 41)
