import shutil

import numpy as np
import onnx

from robonav_adv.models.load import BUILTIN_MODEL_DIRECTORY
from robonav_adv.recordings import write_table

from support.campaigns import SINGLE_EXPERIMENT, run_campaign
from support.runs import create_approach_recording


def test_cache_reruns_only_jobs_with_changed_input(robot):
    text = (
        SINGLE_EXPERIMENT % "kind: evaluate, recordings: approach.csv, attacks: fgsm, epsilon: [%s]"
    )

    def count_run_jobs(epsilons="0.1, 0.2", models="model.onnx,accurate"):
        return run_campaign(text % epsilons, model=models)["cells_run"]

    assert [count_run_jobs(), count_run_jobs()] == [4, 0]
    assert count_run_jobs(models="standard") == 0
    shutil.copy(BUILTIN_MODEL_DIRECTORY / "robust.onnx", "model.onnx")
    assert count_run_jobs() == 2
    assert count_run_jobs("0.1, 0.2, 0.3") == 2
    write_table("approach.csv", create_approach_recording(201), robot, overwrite=True)
    assert count_run_jobs() == 4


def test_cache_key_includes_external_onnx_weights():
    onnx.save(onnx.load("model.onnx"), "model.onnx", save_as_external_data=True, location="weights")
    text = SINGLE_EXPERIMENT % "kind: evaluate, recordings: approach.csv, attacks: none"
    assert [run_campaign(text)["cells_run"] for _ in range(2)] == [1, 0]
    (np.fromfile("weights", np.float32) / 2).tofile("weights")
    assert run_campaign(text)["cells_run"] == 1
