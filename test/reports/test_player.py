import base64
import json
import shutil
import zlib

import numpy as np
import pytest

import robonav_adv as ra
from robonav_adv.reports import player

from support.counterexamples import create_lidar_robot, write_collision_run
from support.reports import get_element_texts, get_page_data


@pytest.fixture(scope="module")
def lidar_run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("lidar")
    write_collision_run(directory, create_lidar_robot(1080))
    return directory


@pytest.fixture
def run_copy(lidar_run, tmp_path):
    return shutil.copytree(lidar_run, tmp_path / "copy")


def update_json(path, **values):
    path.write_text(json.dumps(json.loads(path.read_text()) | values))


def render_page(*directories, **options):
    directory = ra.report(*directories, **options).output_directory
    return (directory / "report.html").read_text(encoding="utf-8")


def test_player_has_every_step_and_reading_of_file(lidar_run):
    page = render_page(lidar_run)
    episode = get_page_data(page)["episodes"][0]
    table = np.loadtxt(lidar_run / "counterexamples/0.csv", delimiter=",", skiprows=1)
    values = np.frombuffer(zlib.decompress(base64.b64decode(episode["readings"])), "<i4")
    differences, errors = values.reshape(2, len(table), 1080)
    clean = differences.cumsum().reshape(errors.shape)
    expected_clean, expected_attacked = np.split(1000 * table[:, 6:], 2, axis=1)
    assert np.abs(clean - expected_clean).max() < 0.51
    assert np.abs(errors - (expected_attacked - expected_clean)).max() < 0.51
    assert np.c_[episode["poses"], episode["commands"]] == pytest.approx(table[:, 1:6], abs=6e-4)
    assert page.count("data-episode=") == 2, "the verdict and the attacked row"


def test_player_names_omitted_steps_and_episodes_at_size_limit(lidar_run, monkeypatch):
    monkeypatch.setattr(player, "MAX_READINGS", 25_000)
    monkeypatch.setattr(player, "EPISODE_READINGS", 22_000)
    page = render_page(lidar_run)
    (episode,) = get_page_data(page)["episodes"]
    step_count = len((lidar_run / "counterexamples/0.csv").read_text().splitlines()) - 1
    assert episode["steps"][0] == 0
    assert episode["steps"][10:] == list(range(step_count - 10, step_count))
    assert episode["note"].startswith(f"20 of {step_count} steps are shown")
    assert "This page omits 1 of 2 collisions" in page


def test_joined_report_plays_first_collision_of_each_model(lidar_run, run_copy, monkeypatch):
    monkeypatch.setattr(player, "MAX_EPISODES", 2)
    entries = json.loads((run_copy / "summary.json").read_text())["counterexamples"]
    entries[1]["epsilon"] = 0.75
    update_json(run_copy / "summary.json", counterexamples=entries)
    page = render_page(lidar_run, run_copy, out=run_copy.parent / "joined")
    assert [episode["label"] for episode in get_page_data(page)["episodes"]] == [
        "net (copy): crash at 75 cm, episode 1",
        f"net ({lidar_run.name}): crash at 80 cm, episode 0",
    ]


def test_campaign_report_plays_collision_in_room_of_its_file(run_copy):
    summary = json.loads((run_copy / "summary.json").read_text())
    rows = [row | {"setting": name} for name in "ab" for row in summary["results"]]
    entries = [summary["counterexamples"][0] | {"setting": "b"}]
    campaign = {"command": "campaign", "ranking": [{"rank": 1, "model": "net"}], "marks": []}
    update_json(
        run_copy / "summary.json", **campaign, results=rows, counterexamples=entries, room=None
    )
    update_json(run_copy / "counterexamples/0.json", room=summary["room"])
    page = render_page(run_copy)
    data = get_page_data(page)
    (walls,) = data["datasets"][data["episodes"][0]["plan"]["datasets"]["walls"]]
    assert walls["x"] == [wall[0] for wall in summary["room"]["walls"]]
    playable = [row.split(" Play")[0] for row in get_element_texts(page, "tr") if "Play" in row]
    assert playable == ["net", "net crash at 80 cm b"]


@pytest.mark.parametrize(
    ("file_name", "text", "message"),
    [
        ("counterexamples/missing.csv", None, "No such file"),
        ("../outside.csv", "step\n0\n", "expected a file inside the run directory"),
        ("counterexamples/0.csv", "step\n", "the file has no step"),
        ("counterexamples/0.csv", "step,x\n0,1\n", "2 columns; expected 2166"),
    ],
)
def test_report_names_unreadable_counterexample(run_copy, file_name, text, message):
    entry = json.loads((run_copy / "summary.json").read_text())["counterexamples"][0]
    update_json(run_copy / "summary.json", counterexamples=[entry | {"file": file_name}])
    if text:
        (run_copy / file_name).write_text(text)
    page = render_page(run_copy)
    assert f"{file_name} of copy cannot be played" in page and message in page
    assert 'id="player"' not in page
