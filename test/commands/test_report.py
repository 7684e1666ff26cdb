import csv
import json
import shlex
import shutil
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image

import robonav_adv as ra
from robonav_adv.recordings import write_table
from robonav_adv.reports import html
from robonav_adv.reports.command_line import format_command_line

from support.reports import find_untabulated_numbers
from support.runs import create_approach_recording

COMMANDS = {
    "evaluate": lambda out: ra.evaluate(
        create_approach_recording(), out=out, attack="fgsm,jam", epsilon="0.05,0.2"
    ),
    "verify": lambda out: ra.verify(
        create_approach_recording(40), out=out, epsilon="0.01,0.2", time_limit=0, workers=1
    ),
    "simulate": lambda out: ra.simulate(out=out, episodes=3, duration=2, attack="none,jam"),
}


@pytest.fixture(scope="module")
def finished_runs(tmp_path_factory):
    directory = tmp_path_factory.mktemp("runs")
    return {name: run_command(directory / name) for name, run_command in COMMANDS.items()}


def copy_as_killed_run(source_directory, tmp_path):
    ignore = shutil.ignore_patterns("summary.json", "report.html")
    return shutil.copytree(source_directory, tmp_path / "killed", ignore=ignore)


def normalize_rows(rows, *omitted_keys):
    rows = [{k: v for k, v in row.items() if k not in omitted_keys} for row in rows]
    return json.loads(json.dumps(rows), parse_float=lambda text: round(float(text), 5))


@pytest.mark.parametrize("command", COMMANDS)
def test_report_recovers_results_of_killed_run(finished_runs, tmp_path, command):
    finished = finished_runs[command]
    directory = copy_as_killed_run(finished.output_directory, tmp_path)
    expected = normalize_rows(finished.results, "sample_episode")
    assert normalize_rows(ra.report(directory).results) == expected
    assert json.loads((directory / "summary.json").read_text())["interrupted"]
    assert "the run was interrupted" in (directory / "report.html").read_text()


@pytest.mark.parametrize("is_killed", [False, True])
def test_report_opens_format_1_run(shared, tmp_path, is_killed):
    source = shared / "format_1/run"
    stored_rows = json.loads((source / "summary.json").read_text())["results"]
    if is_killed:
        directory = copy_as_killed_run(source, tmp_path)
    else:
        directory = shutil.copytree(source, tmp_path / "run")
    rows = ra.report(directory).results
    assert {row["row_type"] for row in rows} == {"attack"}
    added_keys = ["row_type", "stale_frames_without_truth", "frames_without_goal", "constant"]
    added_keys += ["linear_deviation", "angular_deviation"]
    assert normalize_rows(rows, *added_keys) == normalize_rows(stored_rows)
    assert 'id="timeline"' in (directory / "report.html").read_text()


@pytest.mark.parametrize(
    ("row_count", "partial_bytes"), [(0, 0), (0, 9), (1, 0), (150, 40), (150, 200)]
)
def test_recovery_drops_only_partial_row(finished_runs, tmp_path, row_count, partial_bytes):
    directory = copy_as_killed_run(finished_runs["evaluate"].output_directory, tmp_path)
    path = directory / "frames.csv"
    lines = path.read_bytes().splitlines(keepends=True)
    path.write_bytes(b"".join(lines[: 1 + row_count]) + lines[1 + row_count][:partial_bytes])
    assert sum(row["frames"] for row in ra.report(directory).results) == row_count
    path.write_bytes(b"".join(lines))
    assert sum(row["frames"] for row in ra.report(directory).results) == len(lines) - 1


def test_recovery_counts_unverified_frames_as_unknown(finished_runs, tmp_path):
    directory = copy_as_killed_run(finished_runs["verify"].output_directory, tmp_path)
    path = directory / "frames.csv"
    path.write_bytes(path.read_bytes().splitlines(keepends=True)[0])
    rows = ra.report(directory).results
    assert [(row["unknown"], row["robust_accuracy"]) for row in rows] == [(40, 0)] * 2


def test_run_keeps_results_when_rendering_fails(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(html, "plot_figures", lambda *_: 1 / 0)
    result = COMMANDS["evaluate"](tmp_path)
    assert json.loads((tmp_path / "summary.json").read_text())["results"] == result.results
    with (tmp_path / "frames.csv").open() as file:
        assert len(list(csv.DictReader(file))) == 600
    assert "report.html was not written" in caplog.text


def test_comparison_saves_figures_of_every_run(finished_runs, tmp_path):
    runs = finished_runs.values()
    result = ra.report(*(run.output_directory for run in runs), out=tmp_path, figures="svg")
    assert len(result.results) == sum(len(run.results) for run in runs)
    saved = {path.stem: ElementTree.parse(path) for path in (tmp_path / "figures").glob("*.svg")}
    names = {stem.split("-")[0] for stem in saved}
    assert names == {"accuracy", "physical", "paths", "sonars", "confusion", "timeline"}
    texts = set(saved["accuracy"].getroot().itertext())
    assert {"fgsm", "proved lower bound", "attack upper bound", "labeling rule"} <= texts
    assert {"Robust accuracy", "standard", "robust accuracy", "sensor error ε (cm)"} <= texts
    for stem, tree in saved.items():
        roles = [group.get("class", "").split(" ")[-1] for group in tree.iter()]
        assert {"role-title-text", "role-title-subtitle", "role-axis-title"} <= set(roles), stem


def test_every_number_of_verdict_is_in_table(finished_runs):
    summaries = [run.summary for run in finished_runs.values()]
    for selected in (summaries, *([summary] for summary in summaries)):
        assert find_untabulated_numbers(*selected) == set()


def test_png_contains_curve_and_text(tmp_path):
    ra.evaluate(create_approach_recording(), attack="fgsm", epsilon=0.1, out=tmp_path)
    ra.report(tmp_path, figures="png")
    image = np.asarray(Image.open(tmp_path / "figures/accuracy.png").convert("RGB"))
    assert min(image.shape[:2]) > 1080
    assert (image == [0x3B, 0x7D, 0xD8]).all(axis=2).sum() > 1000
    assert image[:80].min() < 128, "the figure has no title"
    assert image[-80:].min() < 128, "the axis has no title"


def test_report_replaces_no_file_without_overwrite(finished_runs, tmp_path):
    first, second = (finished_runs[name].output_directory for name in ("evaluate", "simulate"))
    ra.report(first, second, out=tmp_path)
    with pytest.raises(ra.InputError, match="set `overwrite`"):
        ra.report(first, second, out=tmp_path)
    with pytest.raises(ra.InputError, match="is one of the runs"):
        ra.report(first, second, out=first, overwrite=True)
    copy = shutil.copytree(first, tmp_path / "copy")
    (copy / "figures").mkdir()
    (copy / "figures/accuracy.svg").write_text("previous")
    with pytest.raises(ra.InputError, match="set `overwrite`"):
        ra.report(copy, figures="svg")
    assert (copy / "figures/accuracy.svg").read_text() == "previous"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, "not a run directory"),
        ('{"format": 1, "comm', "not valid JSON"),
        ("[]", "expected an object with a 'command'"),
        ('{"format": 2, "command": "evaluate"}', "format 2; expected 1"),
        ('{"format": 1, "command": "evaluate"}', "'results' is None; expected a list"),
        ('{"format": 1, "command": "x", "results": [{"proved": 1}]}', "a run file is corrupt"),
    ],
)
def test_report_rejects_invalid_summary(tmp_path, text, message):
    if text:
        (tmp_path / "summary.json").write_text(text)
    with pytest.raises(ra.InputError, match=message):
        ra.report(tmp_path)


def test_command_line_in_report_reproduces_run(tmp_path, cli, robot):
    write_table(tmp_path / "my run.csv", create_approach_recording(), robot)
    options = {"attack": "pgd:steps=3,noise", "sonars": "11-15", "epsilon": 0.2, "seed": 5}
    result = ra.evaluate(tmp_path / "my run.csv", **options)
    repeated = cli(*shlex.split(format_command_line(result.summary))[1:], "--json")
    assert json.loads(repeated.stdout)["results"] == result.results
