"""Files that version 0.1.0 stored open unchanged, and give that version's results."""

import json
import shutil

import pandas as pd
import pytest

import robonav_adv as ra


@pytest.fixture
def stored_summary(shared, tmp_path, monkeypatch):
    """Copy the files into the working directory, and return the stored run's summary."""
    shutil.copytree(shared / "format_1", tmp_path / "files", copy_function=shutil.copyfile)
    for directory in (tmp_path / "files", tmp_path / "files/run"):
        directory.chmod(0o755)
    monkeypatch.chdir(tmp_path / "files")
    return json.loads((tmp_path / "files/run/summary.json").read_text())


def assert_rows_contain(actual_rows, expected_rows):
    """A format may gain keys, so only the keys of `expected_rows` are compared."""
    for actual, expected in zip(actual_rows, expected_rows, strict=True):
        assert {key: actual[key] for key in expected} == expected


def test_model_and_recording_reproduce_stored_run(stored_summary):
    result = ra.evaluate("frames.csv", model="model.onnx", attack="fgsm", epsilon=0.1, out="new")
    assert_rows_contain(result.results, stored_summary["results"])
    assert_rows_contain(result["models"].values(), stored_summary["models"].values())
    expected_frames = pd.read_csv("run/frames.csv")
    pd.testing.assert_frame_equal(pd.read_csv("new/frames.csv"), expected_frames)


@pytest.mark.parametrize("has_summary", [True, False])
def test_report_gives_stored_results_of_run_directory(stored_summary, tmp_path, has_summary):
    if not has_summary:
        (tmp_path / "files/run/summary.json").unlink()
    assert_rows_contain(ra.report("run").results, stored_summary["results"])
    assert "61.0%" in (tmp_path / "files/run/report.html").read_text("utf-8")


def test_campaign_file_passes_with_stored_results(stored_summary):
    result = ra.campaign("campaign.yaml", workers=1)
    assert result.passed
    (stored_row,) = stored_summary["results"]
    expected_row = {key: stored_row[key] for key in ("frames", "clean_accuracy", "robust_accuracy")}
    sparse_row = {"threat": "sonars 11,12,13,14,15, max_sonars 2", "robust_accuracy": 30 / 41}
    assert_rows_contain(result.results, [expected_row, sparse_row])


@pytest.mark.parametrize(
    ("options", "expected_row"),
    [
        (
            {"robot": "robot.yaml", "model": "rule"},
            {"collisions": 0, "steps": 800, "least_clearance": 0.3577, "progress": 3.15},
        ),
        (
            {"room": "room.yaml", "model": "model.onnx"},
            {"collisions": 1, "steps": 716, "least_clearance": 0.0, "progress": 1.45},
        ),
    ],
    ids=["robot", "room"],
)
def test_robot_and_room_files_give_episodes_of_version_0_1_0(stored_summary, options, expected_row):
    result = ra.simulate(attack="none", episodes=4, duration=20, **options)
    assert_rows_contain(result.results, [expected_row])
