"""Reading a counterexample's files as a user may have moved, saved or damaged them."""

import json
import shutil

import numpy as np
import pytest

import robonav_adv as ra
from robonav_adv.errors import InputError
from robonav_adv.models.load import find_builtin_file
from robonav_adv.results.counterexample_reader import CounterexampleFile
from robonav_adv.results.model_reference import create_model_reference
from robonav_adv.simulation import Room, load_room

from support.collisions import run_sonar_simulation


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    directory = tmp_path_factory.mktemp("project")
    model = shutil.copy(find_builtin_file("standard"), directory / "net.onnx")
    options = {"attack": "fgsm", "target": "Move-Forward", "epsilon": 2, "episodes": 1}
    run_sonar_simulation(directory, model=model, seed=3, **options)
    model.rename(directory / "moved.onnx")  # The stored absolute path is then invalid.
    return directory


@pytest.fixture
def path(project, tmp_path):
    directory = shutil.copytree(project, tmp_path / "copy")
    (directory / "moved.onnx").rename(directory / "net.onnx")
    return next(directory.glob("run/counterexamples/*.csv"))


def update_details(path, **values):
    json_path = path.with_suffix(".json")
    json_path.write_text(json.dumps(json.loads(json_path.read_text()) | values))


def test_settings_resolve_after_project_is_moved(path):
    settings = CounterexampleFile(path).build_settings(["model", "seed", "robot", "room"])
    assert path.parents[2].joinpath("net.onnx").samefile(settings["model"][0])
    assert settings["seed"] == 3
    assert settings["robot"].model_dump() == ra.load_robot().model_dump()
    np.testing.assert_array_equal(settings["room"].walls, load_room().walls)


def test_room_from_walls_has_same_obstacles():
    room = load_room("furnished")
    assert Room.from_walls("copy", room.walls).floor.equals(room.floor)
    with pytest.raises(InputError, match="closed polygons"):
        Room.from_walls("open", room.walls[:-1])


def test_spreadsheet_copy_has_same_frames(path):
    expected = CounterexampleFile(path).read_frames()
    text = path.read_text().replace(",", ";").replace(".", ",").replace("\n", "\r\n")
    path.write_bytes(text.encode("utf-8-sig"))
    np.testing.assert_array_equal(CounterexampleFile(path).read_frames(), expected)


def test_truncated_row_is_rejected(path):
    path.write_text(path.read_text()[:-40])
    with pytest.raises(InputError, match=r"row \d+: expected 54 finite numbers"):
        CounterexampleFile(path).read_frames()


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: path.with_suffix(".json").unlink(), r"\.json: No such file"),
        (lambda path: path.with_suffix(".json").write_text("{"), "not valid JSON"),
        (lambda path: update_details(path, episode=-1), r"\.json, episode: "),
        (lambda path: (path.parents[2] / "net.onnx").unlink(), r"net\.onnx is missing"),
        (lambda path: (path.parents[2] / "net.onnx").write_bytes(b""), r"net\.onnx has changed"),
        (lambda path: update_details(path, model_source={"name": "os:getcwd"}), "Python code"),
    ],
)
def test_replay_names_missing_or_invalid_file(path, damage, message):
    damage(path)
    with pytest.raises(InputError, match=message):
        ra.replay(path)


def test_replay_rejects_stored_policy_file_with_python_network(path):
    policy = {"network": "os:getcwd", "inputs": {"x": [{"source": "ranges"}]}, "output": "y"}
    (source := path.parent / "policy.yaml").write_text(json.dumps(policy | {"action": "discrete"}))
    update_details(path, model_source=create_model_reference(source, path.parent))
    with pytest.raises(InputError, match="is Python code"):
        ra.replay(path)


def test_replay_rejects_option_of_other_input_type(path, uci_path):
    with pytest.raises(InputError, match="attack: it applies to a recording"):
        ra.replay(path, attack="pgd")
    with pytest.raises(InputError, match="room: it applies to a counterexample"):
        ra.replay(uci_path, room="corridor")
