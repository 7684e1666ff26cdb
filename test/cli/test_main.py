import json
import shutil
import subprocess
import sys

import numpy as np
import onnx
import pytest

import robonav_adv as ra
from robonav_adv.cli.options import append_option_flags
from robonav_adv.commands import COMMANDS
from robonav_adv.models.onnx.writer import to_onnx
from robonav_adv.recordings.write import write_table

from support.command_line import run_main
from support.networks import ACTIONS, create_linear_model


@pytest.fixture
def run_command(tmp_path, monkeypatch, capsys, drive, robot):
    """Return a function that runs a command line and returns (status, stdout, stderr)."""
    monkeypatch.chdir(tmp_path)
    write_table("drive.csv", ra.Recording(drive.ranges[:50]), robot)
    np.savetxt("narrow.csv", drive.ranges[:9, :23], delimiter=",")
    onnx.save(
        to_onnx(create_linear_model(np.ones((16, 4)), np.ones(4), ACTIONS)), "16_sensors.onnx"
    )
    return lambda line: (run_main(*line.split()), *capsys.readouterr())


@pytest.mark.parametrize("command", ["evaluate", pytest.param("replay", marks=pytest.mark.ros)])
@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("missing.csv", "missing.csv: no such file"),
        ("narrow.csv", "23"),
        ("drive.csv --model 16_sensors.onnx", "for 16 sensors"),
        ("drive.csv --attack pdg", "did you mean 'pgd'"),
        ("drive.csv --attack pgd:stps=3", "did you mean 'steps'"),
        ("drive.csv --epsilon -0.1", "--epsilon"),
        ("drive.csv --epsilon nan", "--epsilon"),
        ("drive.csv --sonars 0-3", "expected 1 <= first <= last"),
        ("drive.csv --sonars 25", "no sensor 25"),
        ("drive.csv --out drive.csv/run", "is a file"),
    ],
)
def test_invalid_input_prints_one_error_and_exits_2(
    run_command, tmp_path, command, arguments, cause
):
    status, output, errors = run_command(f"{command} {arguments}")
    assert (status, output) == (2, "")
    assert errors.startswith("error: ")
    assert errors.count("\n") == 1
    assert cause in errors
    assert not (tmp_path / "runs").exists()


@pytest.mark.parametrize("option", ["--rate 0", "--step-frames 0", "--seed -1"])
def test_option_keeps_bounds_with_overridden_default(run_command, option):
    status, _, errors = run_command(f"demo {option}")
    assert status == 2
    assert "should be greater than" in errors


@pytest.mark.parametrize("line", ["evaluate drive.csv", "verify drive.csv", "simulate"])
def test_full_disk_is_detected_before_run_starts(run_command, tmp_path, monkeypatch, line):
    full = shutil.disk_usage(tmp_path)._replace(free=100_000)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: full)
    status, _, errors = run_command(f"{line} --out run")
    assert status == 2
    assert "the disk has 0 MB free" in errors
    assert not (tmp_path / "run").exists()


def test_json_option_prints_only_summary(run_command, tmp_path):
    status, output, _ = run_command(
        "evaluate drive.csv --attack pgd,fgsm --epsilon 0.2,0.1 --json --out run"
    )
    assert status == 0
    assert json.loads(output) == json.loads((tmp_path / "run/summary.json").read_text())
    rows = [(row["attack"], row["epsilon"]) for row in json.loads(output)["results"]]
    assert rows == [("pgd", 0.1), ("pgd", 0.2), ("fgsm", 0.1), ("fgsm", 0.2)]


@pytest.mark.parametrize("command", COMMANDS)
def test_command_has_help_and_python_function(run_command, command):
    status, output, _ = run_command(f"{command} --help")
    assert status == 0
    assert "--json" in output
    assert getattr(ra, command).__name__ == command


@pytest.mark.parametrize(
    ("message", "suffix"),
    [
        ("model: should be a string", " (see --model)"),
        ("set `model`, or time_limit to 0.", " (see --model, --time-limit)"),
        ("model=1 is invalid", " (see --model)"),
        ("the model has no `recording`", ""),
        ("robot.yaml, line 2: model: should be a string", ""),
        ("time_limit.csv and data/time_limit do not exist", ""),
    ],
)
def test_error_gets_flags_of_named_parameters_only(message, suffix):
    assert append_option_flags(message, ["model", "time_limit"]) == message + suffix


def test_main_help_does_not_import_numpy():
    code = "import sys, robonav_adv.cli.main as m; m.build_app(None); print('numpy' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
