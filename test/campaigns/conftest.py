import shutil

import pytest

from robonav_adv.models.load import BUILTIN_MODEL_DIRECTORY
from robonav_adv.recordings import write_table

from support.runs import create_approach_recording


@pytest.fixture(autouse=True)
def _working_directory(tmp_path, monkeypatch, robot):
    """Change to a directory that contains `approach.csv` and `model.onnx`."""
    monkeypatch.chdir(tmp_path)
    write_table("approach.csv", create_approach_recording(), robot)
    shutil.copy(BUILTIN_MODEL_DIRECTORY / "standard.onnx", "model.onnx")
