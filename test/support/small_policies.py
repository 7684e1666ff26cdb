"""Policy files with small ONNX networks, and recordings for them."""

import numpy as np
import onnx
import yaml
from onnx import TensorProto, helper, numpy_helper

import robonav_adv as ra

MIN_RANGE, MAX_RANGE = 0.1, 8.0
LINEAR_SCALE, ANGULAR_SCALE = 0.25, 1.5
CONTINUOUS_ACTION = {
    "linear": {"index": 0, "scale": LINEAR_SCALE, "offset": 0.25},
    "angular": {"index": 1, "scale": ANGULAR_SCALE},
}
ACTIONS = [
    {"name": "straight", "linear": 0.2, "angular": 0},
    {"name": "left", "linear": 0.1, "angular": 1},
]
POLICY_TYPES = ["continuous", "recurrent", "discrete recurrent", "no gradients"]


def write_policy(directory, weights, *, feedback=0.0, discrete=False, gradients=True, tanh=False):
    """Write a robot and the policy `(ranges − 2) @ weights + goal_y + feedback * last output`.

    `weights` is (beams, 2). Return the options `model` and `robot`.
    """
    directory.mkdir(parents=True, exist_ok=True)
    terms = [{"source": "ranges", "offset": -2}, {"source": "goal_y"}]
    matrix = np.vstack([weights, [0, 1]])
    if feedback:
        terms.append({"source": "previous_action"})
        matrix = np.vstack([matrix, feedback * np.eye(2)])
    # Rounding to 2⁻¹⁶ has no useful gradient, and no effect on the tests' tolerances.
    steps = [("MatMul", "matrix"), ("Tanh" if tanh else "Identity",)]
    steps += [] if gradients else [("Mul", "factor"), ("Round",), ("Div", "factor")]
    names = ["input", *(f"tensor{index}" for index in range(len(steps) - 1)), "output"]
    nodes = [
        helper.make_node(operator, [names[index], *constants], [names[index + 1]])
        for index, (operator, *constants) in enumerate(steps)
    ]
    constants = {"matrix": matrix} | ({} if gradients else {"factor": 2**16})
    graph = helper.make_graph(
        nodes,
        "policy",
        [helper.make_tensor_value_info("input", TensorProto.FLOAT, ["batch", len(matrix)])],
        [helper.make_tensor_value_info("output", TensorProto.FLOAT, ["batch", 2])],
        [numpy_helper.from_array(np.asarray(v, np.float32), k) for k, v in constants.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    onnx.save(model, directory / "network.onnx")
    policy = {"network": "network.onnx", "inputs": {"input": terms}, "output": "output"}
    policy["action"] = "discrete" if discrete else CONTINUOUS_ACTION
    robot = {"min_range": MIN_RANGE, "max_range": MAX_RANGE}
    robot["lidar"] = {"count": len(weights), "first_degrees": -120, "last_degrees": 120}
    robot |= {"actions": ACTIONS} if discrete else {}
    for name, content in {"policy.yaml": policy, "robot.yaml": robot}.items():
        (directory / name).write_text(yaml.safe_dump(content))
    return {"model": str(directory / "policy.yaml"), "robot": str(directory / "robot.yaml")}


def write_policy_of_type(directory, policy_type, beam_count=12):
    """Call `write_policy` for an entry of `POLICY_TYPES`, with random weights."""
    return write_policy(
        directory,
        np.random.default_rng(0).normal(0, 0.2, (beam_count, 2)),
        feedback=0.5 * ("recurrent" in policy_type),
        discrete="discrete" in policy_type,
        gradients=policy_type != "no gradients",
        tanh=True,
    )


def load_policy(options):
    return ra.load_model(options["model"], robot=options["robot"])


def create_recording(frame_count, beam_count=12, **fields):
    """Return readings near 2 m, with a different goal in each frame."""
    rng = np.random.default_rng(1)
    fields = {"goals": rng.uniform(-0.2, 0.2, (frame_count, 2))} | fields
    return ra.Recording(rng.uniform(1.7, 2.3, (frame_count, beam_count)), **fields)
