"""Loading of a model from a built-in name, a file, an import path or a Python object."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from robonav_adv.arrays import IndexArray, configure_allocator
from robonav_adv.errors import InputError
from robonav_adv.models.backends.function import EstimatorModel, FunctionModel, RuleModel
from robonav_adv.models.classifier import Model
from robonav_adv.models.export_hints import reject_framework_file
from robonav_adv.models.graph.dense import Dense
from robonav_adv.models.metadata import ModelMetadata
from robonav_adv.models.policy_files.policy import PolicyModel
from robonav_adv.models.policy_files.reader import is_policy_file, read_policy, resolve_network_path
from robonav_adv.models.policy_files.schema import PolicyFile, is_import_path
from robonav_adv.models.python_import import import_object, is_torch_module
from robonav_adv.models.validation import validate_model
from robonav_adv.robot.angles import compute_separation
from robonav_adv.robot.config import DEFAULT_ROBOT, Robot, load_robot
from robonav_adv.settings import format_suggestion, split_commas
from robonav_adv.yaml_file import read_yaml

BUILTIN_MODEL_DIRECTORY = Path(__file__).parent / "builtin"
BUILTIN_POLICY_ROBOTS = {"navigator": "turtlebot3_burger"}
"""The built-in robot of each built-in policy file."""
_ANGLE_TOLERANCE = np.radians(1.000001)
_POLICY_FILE_HINT = (
    "a policy file that describes the network's inputs and outputs (docs/your-policy.md)"
)


def list_builtin_models() -> list[str]:
    """Return the sorted names of the built-in sonar classifiers."""
    names = {path.stem for path in BUILTIN_MODEL_DIRECTORY.glob("*.onnx")}
    return sorted(names - BUILTIN_POLICY_ROBOTS.keys())


def find_builtin_file(name: str) -> Path | None:
    """Return the ONNX file or the policy file of the built-in model `name`, in any case."""
    if name.lower() in BUILTIN_POLICY_ROBOTS:
        return BUILTIN_MODEL_DIRECTORY / f"{name.lower()}.yaml"
    is_classifier = name.lower() in list_builtin_models()
    return BUILTIN_MODEL_DIRECTORY / f"{name.lower()}.onnx" if is_classifier else None


def is_builtin_model(name: str) -> bool:
    """Return whether `name`, in any case, is the rule or a built-in model."""
    return name.lower() == "rule" or find_builtin_file(name) is not None


def get_default_robot(models: Any) -> str:
    """Return the robot of the first built-in policy in `models`, or else `DEFAULT_ROBOT`."""
    sources = split_commas(models) if isinstance(models, str | list | tuple) else ()
    robots = (BUILTIN_POLICY_ROBOTS.get(s.lower()) for s in sources if isinstance(s, str))
    return next(filter(None, robots), DEFAULT_ROBOT)


def load_model(
    source: Any = "standard",
    classes: Sequence[str] | str | None = None,
    robot: str | Path | Robot | None = None,
) -> Model:
    """Load and validate a model, or raise `InputError`.

    Args:
        source: A built-in name, "rule", an ONNX file, a policy file, "package.module:function",
            a `torch.nn.Module`, a scikit-learn classifier, or a function of
            (frame_count, sensor_count) readings in metres.
        classes: The action of each output. Ignored if the model names its classes.
        robot: Provides the rule, and the sensor count of a model that does not state it.
            The default is the robot of a built-in policy, or else the SCITOS G5.
    """
    configure_allocator()  # A Python caller has no entry point of this package that calls it.
    if isinstance(source, Model):
        return source
    robot = load_robot(get_default_robot([source]) if robot is None else robot)
    class_names = () if classes is None else tuple(map(str, split_commas(classes)))
    model = _open_model(source, class_names, robot)
    if isinstance(model, PolicyModel):
        return model
    if not model.classes:
        if not class_names:
            raise InputError(
                f"{model.name} does not name its outputs; set `model_classes` (`classes` in "
                f"load_model) to their order, such as {','.join(robot.action_names) or 'A,B,C,D'}. "
                f"For continuous outputs or other inputs than readings, pass {_POLICY_FILE_HINT}"
            )
        model = model.replace_metadata(replace(model.metadata, classes=class_names))
    validate_model(model, check_rows=not isinstance(model, Dense | RuleModel))
    if model.metadata.sensor_count != robot.sensor_count:
        return model
    range_limits = (robot.min_range, robot.max_range)
    return model.replace_metadata(replace(model.metadata, range_limits=range_limits))


def list_model_files(source: str | Path) -> list[Path]:
    """Return the files that define the model `source`, without loading it or importing code.

    A policy file is followed by its ONNX file. An ONNX file is followed by its external weight
    files. The rule and Python code have no entry.
    """
    from robonav_adv.models.onnx.external_data import list_external_files

    path: Path | None = find_builtin_file(str(source)) or Path(source).expanduser()
    if str(source).lower() == "rule" or path is None or not path.is_file():
        return []
    policy_files = [path] if is_policy_file(path) else []
    if policy_files:
        path = resolve_network_path(path, read_yaml(path, PolicyFile))
    return policy_files if path is None else [*policy_files, path, *list_external_files(path)]


def get_action_indices(model: Model, robot: Robot) -> IndexArray:
    """Return the (class_count,) indices into `robot.actions` of the classes of `model`.

    Raise `InputError` if the model was built for another sensor array or other actions.
    """
    if model.metadata.sensor_count != robot.sensor_count:
        raise InputError(
            f"{model.name} is a model for {model.metadata.sensor_count} sensors; expected "
            f"{robot.sensor_count}, because `robot` is {robot.name}"
        )
    angles = model.metadata.sensor_angles_degrees or ()
    for number, (angle, sensor) in enumerate(zip(angles, robot.sensors, strict=False), 1):
        if compute_separation(np.radians(angle), np.radians(sensor.degrees)) > _ANGLE_TOLERANCE:
            raise InputError(
                f"{model.name} is a model for another sensor array: sensor {number} points at "
                f"{angle:g}°; expected {sensor.degrees:g}°, because `robot` is {robot.name}"
            )
    return robot.get_action_indices(model.classes)


def _open_model(source: Any, classes: tuple[str, ...], robot: Robot) -> Model:
    sensor_count = robot.sensor_count
    if not isinstance(source, str | Path):
        name = getattr(source, "__name__", type(source).__name__)
        return _wrap_object(source, ModelMetadata(name, classes, sensor_count))
    # A path holds surrogates under a non-UTF-8 locale, and the name is written to files.
    name = str(source).encode("utf-8", "surrogateescape").decode("utf-8", "replace")
    path = Path(source).expanduser()
    if name.lower() == "rule":
        return RuleModel(robot)
    if builtin_path := find_builtin_file(name):
        name, path = name.lower(), builtin_path
    if name in BUILTIN_POLICY_ROBOTS:
        _validate_policy_robot(name, robot)
    if is_policy_file(path):
        return read_policy(path, name, robot)
    if path.is_file():
        return _read_classifier(path, name, classes, robot)
    if is_import_path(name):
        return _wrap_object(import_object(name), ModelMetadata(name, classes, sensor_count))
    names = [*list_builtin_models(), *BUILTIN_POLICY_ROBOTS, "rule"]
    raise InputError(
        f"model {name}: no such file{format_suggestion(name, names)}; expected {', '.join(names)}, "
        "FILE.onnx, POLICY.yaml or package.module:function"
    )


def _validate_policy_robot(name: str, robot: Robot) -> None:
    """Raise `InputError` unless `robot` has the beams of the built-in policy `name`."""
    expected = load_robot(BUILTIN_POLICY_ROBOTS[name]).angles
    has_count = robot.sensor_count == len(expected)
    if not has_count or compute_separation(robot.angles, expected).max() > _ANGLE_TOLERANCE:
        raise InputError(
            f"model {name}: `robot` is {robot.name}, with {robot.sensor_count} sensors from "
            f"{robot.sensors[0].degrees:g}°; expected {BUILTIN_POLICY_ROBOTS[name]}, or another "
            f"robot with its {len(expected)} beams, counter-clockwise from 0°"
        )


def _read_classifier(path: Path, name: str, classes: tuple[str, ...], robot: Robot) -> Model:
    from robonav_adv.models.onnx.reader import parse_onnx_file, read_onnx

    reject_framework_file(path, {"observation": robot.sensor_count}, ["action"])
    try:
        model = read_onnx(path, name, robot.sensor_count, len(classes))
        if model.classes or classes or robot.actions:
            return model
    except InputError:
        if robot.actions and len(_list_inputs(parse_onnx_file(path))) < 2:
            raise
    graph = (proto := parse_onnx_file(path)).graph
    reason = "" if robot.actions else f", and the robot {robot.name} has no `actions`"
    raise InputError(
        f"model {name} has the inputs {_list_inputs(proto)} and the outputs "
        f"{[output.name for output in graph.output]}{reason}; expected {_POLICY_FILE_HINT}"
    )


def _list_inputs(proto: Any) -> list[str]:
    weight_names = {tensor.name for tensor in proto.graph.initializer}
    return [entry.name for entry in proto.graph.input if entry.name not in weight_names]


def _wrap_object(source: Any, metadata: ModelMetadata) -> Model:
    if isinstance(source, Model):
        return source
    if is_torch_module(source):
        from robonav_adv.models.backends.torch import TorchModule

        return TorchModule(source, metadata)
    if hasattr(source, "classes_") and hasattr(source, "predict"):
        return EstimatorModel(source, metadata.name, metadata.sensor_count)
    if callable(source):
        return FunctionModel(source, metadata)
    expected = "a torch module, a fitted classifier or a function"
    raise InputError(
        f"model {metadata.name} has the type {type(source).__name__}; expected {expected}"
    )
