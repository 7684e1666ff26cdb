import numpy as np
import pytest

import robonav_adv as ra
from robonav_adv.reports.html import render_report
from robonav_adv.reports.picker import MAX_PICKER_READINGS
from robonav_adv.reports.plots.timeline import compute_window_accuracy
from robonav_adv.results import csv_files, frame_sample
from robonav_adv.results.recovery import load_run

from support.reports import get_page_data
from support.runs import create_approach_recording

FRAME_COUNT = 3000
SERIES = ("rule", "blackbox", 0.1)


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    options = {"model": "rule", "attack": "blackbox", "sonars": "13", "epsilon": "0.01,0.1"}
    recording = create_approach_recording(FRAME_COUNT)
    return ra.evaluate(recording, out=tmp_path_factory.mktemp("run"), **options)


def test_sample_has_every_frame_once_when_read_in_chunks(result, monkeypatch):
    monkeypatch.setattr(csv_files, "MAX_CHUNK_CELLS", 50_000)
    sample = load_run(result.output_directory).sample
    records = sample.select_records([SERIES])
    assert sample.stride == 1
    assert records["frame"].tolist() == list(range(FRAME_COUNT))
    assert records["robust_accuracy"].mean() == result.results[1]["robust_accuracy"]


def test_report_from_csv_equals_report_from_run(result):
    html = (result.output_directory / "report.html").read_text(encoding="utf-8")
    assert render_report([load_run(result.output_directory)]).splitlines() == html.splitlines()


def test_window_accuracy_is_zero_near_rule_threshold(result):
    records = load_run(result.output_directory).sample.select_records([SERIES])
    times, accuracies = np.transpose(compute_window_accuracy(records, "robust_accuracy"))
    distances = np.abs(1.3 - 0.8 * times / (FRAME_COUNT / 9) - 0.9)
    assert set(accuracies[distances < 0.08]) == {0}
    assert set(accuracies[distances > 0.12]) == {1}


def test_sample_is_evenly_spaced_within_memory_limit(result, monkeypatch):
    monkeypatch.setattr(csv_files, "MAX_CHUNK_CELLS", 50_000)
    monkeypatch.setattr(frame_sample, "MAX_SAMPLE_BYTES", 200_000)
    run = load_run(result.output_directory)
    records = run.sample.select_records([SERIES])
    assert 100_000 < run.sample.select_records([SERIES, (*SERIES[:2], 0.01)]).nbytes <= 200_000
    assert len(records) == pytest.approx(FRAME_COUNT / run.sample.stride, rel=0.02)
    assert np.diff(records["frame"]).max() < 2 * run.sample.stride
    assert records["robust_accuracy"].mean() == pytest.approx(0.75, abs=0.03)
    assert "estimated from an evenly spaced sample" in render_report([run])


def test_picker_has_every_rare_flip_when_sample_is_thinned(result, monkeypatch):
    monkeypatch.setattr(csv_files, "MAX_CHUNK_CELLS", 50_000)
    monkeypatch.setattr(frame_sample, "MAX_SAMPLE_BYTES", 100_000)
    monkeypatch.setattr(frame_sample, "MAX_FLIPPED_BYTES", 80_000)
    all_series = get_page_data(render_report([load_run(result.output_directory)]))["series"]
    rare, frequent = sorted(sum(frame[2] for frame in one["frames"]) for one in all_series)
    assert rare == round(result.results[0]["flip_rate"] * FRAME_COUNT)
    assert frequent < result.results[1]["flip_rate"] * FRAME_COUNT / 2


def test_picker_frames_are_bounded_and_span_run(result):
    html = (result.output_directory / "report.html").read_text(encoding="utf-8")
    frames = [series["frames"] for series in get_page_data(html)["series"]]
    assert 24 * sum(map(len, frames)) <= MAX_PICKER_READINGS
    assert [(series[0][0], series[-1][0]) for series in frames] == [(0, FRAME_COUNT - 1)] * 2
    flip_counts = sorted(sum(frame[2] for frame in series) for series in frames)
    assert flip_counts == [round(row["flip_rate"] * FRAME_COUNT) for row in result.results]
    assert f"including {flip_counts[0]} of {flip_counts[0]} flipped frames" in html
