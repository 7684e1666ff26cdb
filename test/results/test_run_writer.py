import json
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import robonav_adv as ra
from robonav_adv.results.run_directory import generate_run_path, validate_output_directory
from robonav_adv.results.run_writer import RunWriter

HEADER = {"command": "evaluate", "settings": {}}


def create_writer(directory, write_report=lambda run: None, overwrite=False, **options):
    return RunWriter(directory, HEADER, write_report, overwrite=overwrite, **options)


def validate_in_other_thread(directory):
    with ThreadPoolExecutor(1) as executor:
        executor.submit(validate_output_directory, directory, overwrite=True).result()


def test_directory_is_locked_against_other_thread_until_closed(tmp_path):
    writer = create_writer(tmp_path)
    with pytest.raises(ra.InputError, match="locked by a run in progress"):
        validate_in_other_thread(tmp_path)
    writer.close()
    with ThreadPoolExecutor(1) as executor:
        assert (
            executor.submit(create_writer, tmp_path, overwrite=True).result().directory == tmp_path
        )


def test_directory_is_reusable_when_traceback_references_failed_run(tmp_path):
    failed_writer = create_writer(tmp_path)
    assert create_writer(tmp_path, overwrite=True).directory == failed_writer.directory


def test_default_directory_names_differ_within_one_millisecond():
    assert len({generate_run_path(Path("runs"), "campaign") for _ in range(10)}) == 10


def test_writer_returns_summary_and_writes_nothing_without_directory(tmp_path, monkeypatch, robot):
    monkeypatch.chdir(tmp_path)
    reported_runs = []
    with create_writer(None, reported_runs.append) as writer:
        writer.open_frames_csv(robot)
        summary = writer.finish_run({"results": []})
    assert (summary["format"], summary["command"], summary["results"]) == (1, "evaluate", [])
    assert not reported_runs
    assert not list(tmp_path.iterdir())


def test_writer_finishes_with_partial_body_on_interrupt(tmp_path):
    reported_runs, body = [], {"results": [{"frames": 3}]}
    writer = create_writer(tmp_path, reported_runs.append, get_partial_body=lambda: body)
    with pytest.raises(KeyboardInterrupt), writer:
        raise KeyboardInterrupt
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert (summary["interrupted"], summary["results"]) == (True, body["results"])
    assert [run.summary for run in reported_runs] == [summary]


def test_writer_keeps_complete_summary_when_interrupted_while_finishing(tmp_path):
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    writer = create_writer(
        tmp_path, lambda run: signal.raise_signal(signal.SIGINT), get_partial_body=dict
    )
    try:
        with pytest.raises(KeyboardInterrupt), writer:
            writer.finish_run({"results": []})
    finally:
        signal.signal(signal.SIGINT, previous_handler)
    assert "interrupted" not in json.loads((tmp_path / "summary.json").read_text())


def test_writer_unlocks_and_writes_no_summary_on_error(tmp_path):
    with pytest.raises(ZeroDivisionError), create_writer(tmp_path, get_partial_body=dict) as writer:
        raise ZeroDivisionError
    validate_in_other_thread(writer.directory)
    assert not (tmp_path / "summary.json").exists()


def test_writer_deletes_extra_file_only_with_overwrite(tmp_path):
    (tmp_path / "junit.xml").write_text("previous")
    with pytest.raises(ra.InputError, match=r"junit\.xml already exists"):
        create_writer(tmp_path, extra_files=["junit.xml"])
    assert (tmp_path / "junit.xml").read_text() == "previous"
    assert [path.name for path in tmp_path.iterdir()] == ["junit.xml"]
    create_writer(tmp_path, overwrite=True, extra_files=["junit.xml"]).close()
    assert not (tmp_path / "junit.xml").exists()


def test_writer_resumes_only_directory_without_results(tmp_path):
    create_writer(tmp_path).close()
    create_writer(tmp_path, resume=True).finish_run({"results": []})
    with pytest.raises(ra.InputError, match=r"summary\.json already exists"):
        create_writer(tmp_path, resume=True)
