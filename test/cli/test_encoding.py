import io
import json
import os
import re
import subprocess
import sys

import pytest

from robonav_adv.commands import COMMANDS
from robonav_adv.models.load import BUILTIN_MODEL_DIRECTORY
from robonav_adv.recordings import write_table

from support.command_line import run_main
from support.runs import create_approach_recording

ASCII_LOCALE = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}


@pytest.fixture
def run_encoded(tmp_path, monkeypatch, robot):
    """Return a function that runs the command line and returns its standard output."""
    monkeypatch.chdir(tmp_path)
    write_table("走廊.csv", create_approach_recording(20), robot)

    def run_command(command_line, encoding):
        buffer = io.BytesIO()
        stream = io.TextIOWrapper(buffer, encoding, write_through=True)
        with monkeypatch.context() as patch:
            patch.setattr(sys, "stdout", stream)
            assert run_main(*command_line.split()) == 0
        return buffer.getvalue().decode(encoding)

    return run_command


@pytest.mark.parametrize("encoding", ["ascii", "latin-1", "cp1252"])
def test_output_is_complete_in_non_utf8_encoding(run_encoded, encoding):
    assert "campaign" in run_encoded("--help", encoding)
    for command in COMMANDS:
        assert "--json" in run_encoded(f"{command} --help", encoding)
    command_line = "evaluate 走廊.csv --attack fgsm --epsilon 0.1"
    output = run_encoded(f"{command_line} --out 结果", encoding)
    assert re.search(r"\| +eps \|", output)
    assert r"\u7ed3\u679c" in output
    assert json.loads(run_encoded(f"{command_line} --json", encoding))["recording"] == "走廊.csv"


@pytest.mark.slow
@pytest.mark.parametrize(
    "command_line",
    [
        "evaluate größe.csv --attack fgsm",
        "verify größe.csv --epsilon 0.01 --workers 1",
        "simulate --episodes 1 --duration 1",
        "campaign gate.yaml --recording größe.csv --workers 1 --model größe.onnx",
    ],
)
def test_command_uses_explicit_file_encodings_in_ascii_locale(tmp_path, robot, command_line):
    write_table(tmp_path / "größe.csv", create_approach_recording(20), robot)
    (tmp_path / "größe.onnx").symlink_to(BUILTIN_MODEL_DIRECTORY / "accurate.onnx")
    campaign = "models: rule\nexperiments: {走廊: {kind: evaluate, attacks: none}}"
    (tmp_path / "gate.yaml").write_text(campaign, encoding="utf-8")
    python = [sys.executable, "-X", "warn_default_encoding", "-m", "robonav_adv"]
    process = subprocess.run(
        [*python, *command_line.split(), "--out", "größe"],
        capture_output=True,
        cwd=tmp_path,
        env=os.environ | ASCII_LOCALE,
    )
    assert process.returncode == 0, process.stderr
    # Numba and loky read ASCII files of the kernel in the default encoding.
    warnings = [line for line in process.stderr.splitlines() if b"EncodingWarning" in line]
    assert [line for line in warnings if not re.search(rb"/(numba|loky)/", line)] == []
    assert process.stdout.endswith("größe\n".encode())
    assert (tmp_path / "größe/report.html").read_text(encoding="utf-8")
