"""The collision search of `simulate` jobs."""

import json
from pathlib import Path

import pytest

import robonav_adv as ra

from support.campaigns import SINGLE_EXPERIMENT, run_campaign, run_experiment

ATTACK = "crash:effort=0.1"
OPTIONS = {"epsilon": [0.5, 0.6], "episodes": 6, "duration": 6, "max_counterexamples": 2}
SEARCH = {"kind": "simulate", "attacks": ["none", ATTACK], **OPTIONS}


@pytest.mark.slow
def test_job_has_collisions_and_counterexamples_of_simulate():
    expected = ra.simulate(model="standard", attack=["none", ATTACK], out="expected", **OPTIONS)
    first = expected["first_collision"]["standard"]
    thresholds = [{"figure": "first_collision", "at_least": e} for e in (first, first + 0.01)]
    thresholds.append({"figure": "first_collision", "baseline": "expected"})
    for output_directory, run_count in (("run", 3), ("cached", 0)):
        result = run_experiment(SEARCH, thresholds, model="standard", out=output_directory)
        assert result["cells_run"] == run_count
        counts = [row["collisions"] for row in result.results]
        assert counts == sorted(counts) == [row["collisions"] for row in expected.results]
        assert [verdict["passed"] for verdict in result["marks"]] == [True, False, True]
        entries = result["counterexamples"]
        assert entries[0]["epsilon"] == first
        for entry, other in zip(entries, expected["counterexamples"], strict=True):
            path = Path(output_directory, entry["file"])
            assert path.read_bytes() == Path("expected", other["file"]).read_bytes()
            files = path, Path("expected", other["file"])
            details, reference = (json.loads(f.with_suffix(".json").read_bytes()) for f in files)
            assert {key: details[key] for key in reference} == reference | {"file": entry["file"]}
        page = Path(output_directory, "report.html").read_text(encoding="utf-8")
        assert f"Every step is shown, from {entries[0]['file']}" in page
    text = SINGLE_EXPERIMENT % "kind: simulate, attacks: none, episodes: 1, duration: 1"
    rerun = run_campaign(text, out="run", overwrite=True)
    assert rerun["counterexamples"] == list(Path("run/counterexamples").iterdir()) == []


def test_first_collision_threshold_passes_without_collision():
    experiment = SEARCH | {"epsilon": 0.01, "duration": 3}
    threshold = {"figure": "first_collision", "at_least": 0.01}
    [verdict] = run_experiment(experiment, [threshold], out="main")["marks"]
    assert (verdict["passed"], verdict["value"]) == (True, None)
    [verdict] = run_experiment(experiment, [{"figure": "first_collision", "baseline": "main"}])[
        "marks"
    ]
    assert (verdict["passed"], verdict["bound"]) == (True, 0.02)


@pytest.mark.parametrize(
    ("experiment", "threshold", "message"),
    [
        ({}, {"at_least": 1}, "no attack searches beyond 0.6 m"),
        ({"attacks": "jam"}, {"at_least": 0}, "no attack searches beyond 0 m"),
        ({}, {"at_least": 0.1, "epsilon": 0.5}, "covers all epsilons"),
    ],
)
def test_first_collision_threshold_requires_search_up_to_bound(experiment, threshold, message):
    with pytest.raises(ra.InputError, match=message):
        run_experiment(SEARCH | experiment, [{"figure": "first_collision", **threshold}])
