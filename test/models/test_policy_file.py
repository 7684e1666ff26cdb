"""Policy files: inputs against closed forms, gradients against torch, and invalid files."""

import sys

import numpy as np
import onnx
import pytest
import torch
import yaml
from onnx import TensorProto, helper, numpy_helper

import robonav_adv as ra
from robonav_adv.models import DifferentiableModel
from robonav_adv.models.load import list_model_files
from robonav_adv.robot import Robot
from robonav_adv.robot.spaces import Observation

LIDAR = {
    "name": "test",
    "max_range": 3.5,
    "lidar": {"count": 4, "first_degrees": 0, "last_degrees": 270},
}
ROBOT = Robot.parse_values(LIDAR)
ACTIONS = [{"name": name, "linear": 0.1, "angular": index} for index, name in enumerate("abc")]
DISCRETE_ROBOT = Robot.parse_values(LIDAR | {"actions": ACTIONS})
RANGES = {"source": "ranges"}
ACTION = {"linear": {"index": 0}, "angular": {"index": 1}}
FRAMES = np.array([[1, 2, 3, 0.5], [0.2, 0.4, 0.6, 0.8], [3, 2, 1, 2.5]], np.float32)


def write_policy(directory, weights, head=(), **keys):
    """Write a policy whose network is `head` after x @ `weights`, and return its path."""
    nodes = [helper.make_node("MatMul", ["x", "w"], ["t0"])]
    for index, (operator, attributes) in enumerate([*head, ("Identity", {})]):
        output = "y" if index == len(head) else f"t{index + 1}"
        nodes.append(helper.make_node(operator, [f"t{index}"], [output], **attributes))
    graph = helper.make_graph(
        nodes,
        "policy",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, ["batch", len(weights)])],
        [
            helper.make_tensor_value_info(
                "y", TensorProto.INT64 if head else TensorProto.FLOAT, None
            )
        ],
        [numpy_helper.from_array(np.asarray(weights, np.float32), "w")],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    onnx.save(model, directory / "network.onnx")
    values = {"network": "network.onnx", "inputs": {"x": [RANGES]}, "output": "y", "action": ACTION}
    (directory / "policy.yaml").write_text(yaml.safe_dump(values | keys))
    return directory / "policy.yaml"


def run_steps(policy, frames, goal=(0.0, 0.0), velocity=(0.0, 0.0)):
    state, outputs = policy.create_state(1), []
    for frame in frames:
        observation = Observation(frame[None], np.array([goal]), np.array([velocity]))
        output, state = policy.compute_outputs(observation, state)
        outputs.append(output[0])
    return np.array(outputs), state


@pytest.mark.parametrize(
    ("term", "expected"),
    [
        ({"source": "goal_distance", "scale": 2, "offset": -1, "clip": [0, 8]}, [8]),
        ({"source": "goal_x"}, [-3]),
        ({"source": "goal_y", "scale": 2, "offset": 1}, [9]),
        ({"source": "goal_angle"}, [np.pi - np.arctan(4 / 3)]),
        ({"source": "goal_angle_cos"}, [-0.6]),
        ({"source": "goal_angle_sin"}, [0.8]),
        ({"source": "velocity"}, [0.2, -1]),
        ({"source": "velocity", "index": 1, "scale": 3}, [-3]),
        ({"source": "previous_action", "index": 1}, [0.4]),
        ({"source": "constant", "value": 7}, [7]),
        ({**RANGES, "beams": "4-1/2,1"}, [2.5, 2, 3]),
        ({**RANGES, "beams": [1, 2], "history": 4}, [1, 2, 1, 2, 0.2, 0.4, 3, 2]),
        ({**RANGES, "beams": "1-2", "history": 2, "channels_last": True}, [0.2, 3, 0.4, 2]),
    ],
)
def test_term_has_expected_value_at_third_step(term, expected, tmp_path):
    path = write_policy(tmp_path, np.eye(4 + len(expected)), inputs={"x": [RANGES, term]})
    outputs, _ = run_steps(ra.load_model(path, robot=ROBOT).policy, FRAMES, (-3, 4), (0.2, -1))
    assert outputs[-1] == pytest.approx([*FRAMES[-1], *expected])


@pytest.mark.parametrize("previous_count", [0, 2])
def test_gradient_matches_torch_with_history_beams_and_clip(previous_count, tmp_path):
    rng = np.random.default_rng(0)
    weights = rng.normal(size=(17, 2)).astype(np.float32)
    stacked = {"history": 3, "scale": -0.5, "offset": 1, "clip": [0, 0.75], "channels_last": True}
    terms = [RANGES | stacked, {"source": "goal_x"}, RANGES | {"beams": [2, 2], "history": 2}]
    policy = ra.load_model(write_policy(tmp_path, weights, inputs={"x": terms}), robot=ROBOT).policy
    state = run_steps(policy, FRAMES[:previous_count])[1]
    model = policy.bind_observation(Observation(FRAMES[:1], np.array([[2.0, 0]])), state)
    newest = torch.tensor(FRAMES, requires_grad=True)
    previous = [torch.tensor(frame).expand(3, 4) for frame in FRAMES[:previous_count]]
    frames = torch.stack([*(previous or [newest, newest]), newest], 1)
    values = 1 - 0.5 * frames.transpose(1, 2).flatten(1)
    clipped = torch.where((values >= 0) & (values <= 0.75), values, values.clamp(0, 0.75).detach())
    parts = [clipped, torch.full((3, 1), 2.0), frames[:, 1:, [1, 1]].flatten(1)]
    expected = torch.cat(parts, 1) @ torch.tensor(weights)
    output_gradients = rng.normal(size=(2, 3, 2)).astype(np.float32)
    outputs, vjp = model.compute_vjp(FRAMES)
    assert outputs == pytest.approx(expected.detach().numpy(), abs=1e-5)
    for actual, gradient in zip(vjp(output_gradients), output_gradients, strict=True):
        (reference,) = torch.autograd.grad(expected, newest, torch.tensor(gradient), True)
        assert actual == pytest.approx(reference.numpy(), abs=1e-5)


@pytest.mark.parametrize(
    ("clip", "expected"),
    [([2, np.inf], [2, 2, 3, 4]), ([None, 2], [1, 2, 2, 2]), ([-np.inf, 3], [1, 2, 3, 3])],
)
def test_clip_is_one_sided_with_infinite_or_null_bound(clip, expected, tmp_path):
    path = write_policy(tmp_path, np.eye(4), inputs={"x": [RANGES | {"clip": clip}]})
    outputs = ra.load_model(path, robot=ROBOT).compute_scores(np.array([[1, 2, 3, 4]], "f"))
    assert outputs.tolist() == [expected]


def test_gradient_is_nonzero_on_clip_bound_and_within_margin(tmp_path):
    term = RANGES | {"scale": 0.28572, "clip": [0, 1]}
    model = ra.load_model(write_policy(tmp_path, np.eye(4), inputs={"x": [term]}), robot=ROBOT)
    ranges, ones = np.array([[0, 3.5, 3.6, 3.8]], np.float32), np.ones((1, 4), np.float32)
    assert (model.compute_vjp(ranges)[1](ones) > 0).tolist() == [[True, True, False, False]]
    model.clip_margin = 0.2
    assert (model.compute_vjp(ranges)[1](ones) > 0).tolist() == [[True, True, True, False]]


def test_action_supports_constant_speed_clip_and_steering(tmp_path):
    action = {"linear": {"offset": 2.4}, "steering": {"index": 0, "scale": 0.1, "clip": [0, 0.2]}}
    car = Robot.parse_values(LIDAR | {"wheelbase": 0.5, "max_steering_degrees": 30})
    policy = ra.load_model(write_policy(tmp_path, np.eye(4), action=action), robot=car).policy
    velocities = policy.action_space.to_velocity(run_steps(policy, FRAMES)[0])
    assert velocities == pytest.approx(np.c_[[2.4] * 3, 4.8 * np.tan([0.1, 0.02, 0.2])])


@pytest.mark.parametrize("head", [(), [("ArgMax", {"axis": 1})]])
def test_discrete_action_selects_largest_output_and_has_gradients(head, tmp_path):
    path = write_policy(tmp_path, np.eye(4, 3), head, action="discrete")
    model = ra.load_model(path, robot=DISCRETE_ROBOT)
    outputs = run_steps(model.policy, FRAMES)[0]
    assert model.policy.action_space.to_velocity(outputs)[:, 1].tolist() == [2, 2, 0]
    assert isinstance(model, DifferentiableModel)


def test_discrete_action_is_undefined_for_integer_out_of_range(tmp_path):
    head = [("Cast", {"to": TensorProto.INT64})]
    path = write_policy(tmp_path, np.eye(4, 1), head, action="discrete")
    assert ra.load_model(path, robot=DISCRETE_ROBOT).predict_classes(FRAMES).tolist() == [1, 0, -1]


def test_bind_goal_gives_each_frame_its_goal(tmp_path):
    terms = [RANGES, {"source": "goal_y"}]
    model = ra.load_model(write_policy(tmp_path, np.eye(5), inputs={"x": terms}), robot=ROBOT)
    bound = model.bind_goal([[0, 1], [0, 2], [0, 3]])
    assert bound.compute_scores(FRAMES)[:, 4].tolist() == [1, 2, 3]
    assert bound.select_rows(np.array([2, 0])).compute_scores(FRAMES[:2])[:, 4].tolist() == [3, 1]
    with pytest.raises(ra.InputError, match="2 frames; expected a multiple of 3"):
        bound.compute_scores(FRAMES[:2])
    with pytest.raises(ra.InputError, match=r"goal is \[1, 2, 3\]; expected"):
        model.bind_goal([1, 2, 3])
    with pytest.raises(ra.InputError, match="source goal_y, but `goal` is None"):
        model.policy.compute_outputs(Observation(FRAMES), {})


def test_python_network_is_imported_only_by_load_model(tmp_path, monkeypatch):
    source = "def add_frames(x, total):\n    return x + total, x + total\n"
    (tmp_path / "summing_policy.py").write_text(source)
    monkeypatch.delitem(sys.modules, "summing_policy", raising=False)
    keys = {"state": {"total": "next_total"}, "state_sizes": {"total": 4}}
    path = write_policy(tmp_path, np.eye(4), network="summing_policy:add_frames", **keys)
    assert list_model_files(path) == [path]
    assert "summing_policy" not in sys.modules
    outputs = run_steps(ra.load_model(path, robot=ROBOT).policy, FRAMES)[0]
    assert outputs == pytest.approx(FRAMES.cumsum(axis=0))


def test_list_model_files_includes_network_and_external_weights(tmp_path):
    path, network = write_policy(tmp_path, np.eye(4)), tmp_path / "network.onnx"
    options = {"save_as_external_data": True, "location": "weights", "size_threshold": 0}
    onnx.save(onnx.load(network), network, **options)
    assert list_model_files(path) == [path, network, tmp_path / "weights"]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"inputs": {"x": [RANGES, {"source": "velocity"}]}}, r"inputs.x has 6 .* expected 4"),
        (
            {"inputs": {"x": [{"source": "range"}]}},
            r"line \d+: inputs.x.source: .*'ranges'.*'range'",
        ),
        ({"inputs": {"x": [{"source": "goal_x"}]}}, r"\['goal_x'\]; expected a term with"),
        ({"inputs": {"x": RANGES}}, "inputs.x: got .*; expected a list of terms"),
        ({"inputs": {"x": ["ranges"]}}, r"inputs.x: got \['ranges'\]; expected a list of terms"),
        ({"inputs": {"x": []}}, "'x' has 0 terms"),
        ({"inputs": {"obs": [RANGES]}}, r"inputs: 'obs' is not an input .* \['x'\]"),
        ({"inputs": {"x": [RANGES, {"source": "goal_x", "history": 2}]}}, "`history: 2` .* goal_x"),
        ({"inputs": {"x": [RANGES | {"beams": "2-5"}]}}, "beams has 5; expected 1 to 4"),
        ({"inputs": {"x": [RANGES | {"beams": "0-3"}]}}, "beams: got '0-3'; expected"),
        ({"inputs": {"x": [RANGES | {"clip": [1, 0]}]}}, r"clip: got \[1.0, 0.0\]; expected"),
        ({"inputs": {"x": [RANGES | {"clip": [1]}]}}, r"clip: got .*; expected \[lower, upper\]"),
        ({"inputs": {"x": [RANGES, {"source": "velocity", "index": 2}]}}, "2; expected 0 to 1"),
        ({"output": "z"}, r"output: 'z' is not an output .* \['y'\]"),
        ({"state": {"h": "y"}}, r"state: 'h' is not an input .* \['x'\]"),
        ({"state": {"x": "y"}}, "state: 'x' is also in `inputs`"),
        ({"action": ACTION | {"angular": {"index": 4}}}, "angular.index is 4; expected 0 to 3"),
        ({"action": ACTION | {"linear": {"scale": 1}}}, r"linear: .*\['scale'\]; expected `index`"),
        ({"action": {"linear": {"index": 0}}}, "expected linear, and either angular or steering"),
        ({"action": {"linear": {"index": 0}, "steering": {"index": 1}}}, "has no `wheelbase`"),
        ({"action": "continuous"}, "action: got 'continuous'; expected discrete"),
        ({"action": None}, "action"),
        ({"action": "discrete"}, "robot test has 0 `actions`; expected 4"),
        ({"network": "missing.onnx"}, "network: .*missing.onnx is not a file; expected"),
        ({"network": "missing_module:network"}, "cannot load missing_module:network"),
        ({"format": 2}, "format: .* 1, not '2'"),
    ],
)
def test_invalid_policy_error_names_key_value_and_expected_value(keys, message, tmp_path):
    with pytest.raises(ra.InputError, match=f"policy.yaml.*{message}"):
        ra.load_model(write_policy(tmp_path, np.eye(4), **keys), robot=ROBOT)


@pytest.mark.parametrize(
    ("state", "message"),
    [
        ({}, "the input 'hidden_in' .* is missing"),
        ({"hidden_in": "hidden"}, "state: 'hidden' is not an output .*hidden_out"),
        ({"hidden_in": "action"}, "state.hidden_in: the output 'action' has 2 values; expected"),
    ],
)
def test_invalid_state_is_rejected(state, message, shared, tmp_path):
    directory = shared / "policies/gru"
    values = yaml.safe_load((directory / "policy.yaml").read_text())
    values |= {"network": str(directory / "network.onnx"), "state": state}
    (tmp_path / "policy.yaml").write_text(yaml.safe_dump(values))
    with pytest.raises(ra.InputError, match=message):
        ra.load_model(tmp_path / "policy.yaml", robot=directory / "robot.yaml")


@pytest.mark.parametrize("has_lidar", [True, False])
@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("conv/robot.yaml", "`model` is a robot file"),
        ("conv/network.onnx", r"inputs \['scan', 'goal'\] .* expected a policy file"),
        ("mlp/network.onnx", "a policy file that describes"),
    ],
)
def test_other_file_as_model_asks_for_policy_file(name, message, has_lidar, shared):
    with pytest.raises(ra.InputError, match=message):
        ra.load_model(shared / "policies" / name, robot=ROBOT if has_lidar else None)
