"""The exported files state the same problem that `verify` solves."""

import re

import numpy as np
import onnx
import onnxruntime
import pytest

import robonav_adv as ra
from robonav_adv.verification.verifier import Specification
from robonav_adv.verification.vnnlib import export_instances, format_vnnlib

from support.networks import ARCHITECTURES, create_random_frames, create_random_model

_OPERATORS = {"and": all, "or": any, "<=": lambda p: p[0] <= p[1], ">=": lambda p: p[0] >= p[1]}


def is_satisfied(text, readings, scores):
    """Return True if the point satisfies every assertion of the VNN-LIB `text`."""
    values = {f"X_{index}": float(value) for index, value in enumerate(readings)}
    values |= {f"Y_{index}": float(value) for index, value in enumerate(scores)}
    assert re.findall(r"declare-const (\w+) Real", text) == list(values)
    stack = [[]]
    for token in re.findall(r"[()]|[^\s()]+", text[text.index("(assert") :]):
        if token == "(":
            stack.append([])
        elif token == ")":
            operator, *operands = stack.pop()
            stack[-1].append(_OPERATORS.get(operator, all)(operands))
        else:
            stack[-1].append(float(token) if token[0].isdigit() else values.get(token, token))
    return all(stack[0])


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_exported_network_is_gemm_and_relu_with_same_scores(architecture, tmp_path):
    rng = np.random.default_rng(0)
    model, frames = create_random_model(rng, architecture), create_random_frames(rng, 30)
    specification = Specification(
        model, frames[:2], model.predict_classes(frames[:2]), np.array([7, 9])
    )
    export_instances(tmp_path, [specification], {0.1: ra.Threat(epsilon=0.1)})
    instances = (tmp_path / "instances.csv").read_text().split()
    assert instances == [f"1_tiny.onnx,1_tiny/0.1/{frame}.vnnlib,300" for frame in (7, 9)]
    op_types = [node.op_type for node in onnx.load(tmp_path / "1_tiny.onnx").graph.node]
    assert op_types == ["Gemm", "Relu"] * (len(op_types) // 2) + ["Gemm"]
    session = onnxruntime.InferenceSession(tmp_path / "1_tiny.onnx")
    scores = np.concatenate([session.run(None, {"ranges": frame[None]})[0] for frame in frames])
    assert scores == pytest.approx(model.compute_scores(frames), abs=1e-4)


@pytest.mark.parametrize(
    ("constraints", "readings", "scores", "expected"),
    [
        ({}, [0.75, 1.25, 1], [0, 1, 2], True),
        ({}, [0.75, 1.25, 1], [1, 1, 0], True),
        ({}, [0.75, 1.25, 1], [0, 1, 0], False),
        ({}, [0.74, 1, 1], [0, 1, 2], False),
        ({"direction": "shorter"}, [1.1, 1, 1], [0, 1, 2], False),
        ({"sonars": "2"}, [1.1, 1, 1], [0, 1, 2], False),
        ({"max_sonars": 2}, [1.1, 1, 0.8], [0, 1, 2], True),
        ({"max_sonars": 2}, [1.1, 1.1, 0.8], [0, 1, 2], False),
        ({"max_sonars": 0}, [1, 1, 1], [0, 1, 2], True),
    ],
)
def test_property_is_satisfied_only_by_counterexamples(constraints, readings, scores, expected):
    region = ra.Threat(epsilon=0.25, **constraints).build_region(np.ones((1, 3), np.float32))
    assert is_satisfied(format_vnnlib(region, 0, 1, 3), readings, scores) == expected


def test_export_rejects_existing_files_and_too_many_subsets(uci, tmp_path):
    recording, directory = ra.Recording(uci.ranges[-3:], uci.labels[-3:]), tmp_path / "export"
    [row] = ra.verify(recording, epsilon=0.02, export=directory).results
    assert len(list(directory.rglob("*.vnnlib"))) == round(3 * row["clean_accuracy"]) > 0
    with pytest.raises(ra.InputError, match=r"already exists.*overwrite"):
        ra.verify(recording, epsilon=0.02, export=directory)
    with pytest.raises(ra.InputError, match="max_sonars=3 gives 2,024 subsets of 24"):
        ra.verify(recording, max_sonars=3, export=tmp_path / "other")
    assert not (tmp_path / "other").exists()
