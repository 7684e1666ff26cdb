"""Identification of a framework's model file, and the lines that export it to ONNX.

Only magic bytes, archive entry names and JSON are read. Nothing is unpickled.
"""

import json
import zipfile
from collections.abc import Mapping
from pathlib import Path
from textwrap import indent
from typing import NamedTuple

from robonav_adv.errors import InputError

MAX_INSPECTED_BYTES = 2**22
MAX_SB3_DATA_BYTES = 2**26
"""The entry `data` includes the last observations of every training environment."""
_HDF5_MAGIC, _ZIP_MAGIC = b"\x89HDF\r\n\x1a\n", b"PK\x03\x04"
_PICKLE_MAGICS = (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05")
_PICKLE_SUFFIXES = (".pt", ".pth", ".pkl", ".pickle", ".joblib", ".ckpt")


class ExportHint(NamedTuple):
    description: str
    template: str
    """Python lines with the fields of `reject_framework_file`."""


_TORCH_EXPORT = """
examples = {examples}
torch.onnx.export(network.eval(), examples, {target}, {names}"""
_USER_CLASS = "network = MyNetwork()  # your nn.Module class"
TORCH_MODULE = ExportHint(
    "a pickled torch module",
    "import torch  # the module's class must be importable\n"
    'network = torch.load({source}, "cpu", weights_only=False)' + _TORCH_EXPORT + ")",
)
TORCHSCRIPT = ExportHint(
    "a TorchScript module",
    'import torch\nnetwork = torch.jit.load({source}, "cpu")' + _TORCH_EXPORT + ", dynamo=False)",
)
STATE_DICT = ExportHint(
    "a torch state dict or checkpoint, which has weights but no architecture",
    f"import torch\n{_USER_CLASS}\n"
    'weights = torch.load({source}, "cpu", weights_only=True)\n'
    "network.load_state_dict(weights)  # for a checkpoint: weights[KEY]" + _TORCH_EXPORT + ")",
)
SCIKIT_LEARN = ExportHint(
    "a pickled scikit-learn model",
    "import joblib, numpy, onnx, skl2onnx\nmodel = joblib.load({source})\n"
    'example = numpy.zeros((1, model.n_features_in_), "float32")\n'
    "onnx.save(skl2onnx.to_onnx(model, example), {target})",
)
_KERAS_EXPORT = """
examples = [numpy.zeros([size or 1 for size in x.shape], "float32") for x in model.inputs]
model(examples if len(examples) > 1 else examples[0])
model.export({target}, format="onnx")"""
KERAS_MODEL = ExportHint(
    "a Keras model",
    "import keras, numpy\nmodel = keras.saving.load_model({source}, compile=False)" + _KERAS_EXPORT,
)
KERAS_WEIGHTS = ExportHint(
    "a Keras weights file, which has no architecture",
    "import keras, numpy\nmodel = build_model()  # your Keras model\n"
    "model.load_weights({source})" + _KERAS_EXPORT,
)
_SB3_TEMPLATE = """import torch
from stable_baselines3 import ALGORITHM
policy = ALGORITHM.load({source}, device="cpu").policy
network = torch.nn.Sequential(LAYERS)
x = policy.obs_to_tensor(policy.observation_space.sample())[0]
names = list(x) if isinstance(x, dict) else [{first_input}]
torch.onnx.export(network.eval(), (), {target}, kwargs={{"input": x}}, input_names=names, \
output_names=[{output}])"""
_ACTOR_CRITIC_LAYERS = (
    "policy.pi_features_extractor, policy.mlp_extractor.policy_net, policy.action_net"
)
_SB3_LAYERS = {
    "PPO": _ACTOR_CRITIC_LAYERS,
    "A2C": _ACTOR_CRITIC_LAYERS,
    "SAC": "policy.actor.features_extractor, policy.actor.latent_pi, policy.actor.mu",
    "TD3": "policy.actor.features_extractor, policy.actor.mu",
    "DQN": "policy.q_net.features_extractor, policy.q_net.q_net",
}
"""The deterministic actor of each algorithm. A discrete one ends in scores, for gradients."""


def reject_framework_file(
    path: Path, input_sizes: Mapping[str, int | None], output_names: list[str]
) -> None:
    """Raise `InputError` with the export lines if `path` is a model file other than ONNX.

    The lines name the inputs and the outputs as `input_sizes` and `output_names` do. A size of
    None is unknown.
    """
    if (hint := identify_framework_file(path)) is None:
        return
    target_stem = f"{path.stem}_exported" if path.suffix.lower() == ".onnx" else path.stem
    examples = [f"torch.zeros(1, {size or 'STATE_SIZE'})," for size in input_sizes.values()]
    lines = hint.template.format(
        source=repr(str(path)),
        target=repr(str(path.with_name(f"{target_stem}.onnx"))),
        examples=f"({' '.join(examples)})",
        names=f"input_names={list(input_sizes)}, output_names={output_names}",
        first_input=repr(next(iter(input_sizes))),
        output=repr(output_names[0]),
    )
    raise InputError(
        f"{path} is {hint.description}; expected ONNX. Loading such a file can run code from it. "
        f"If you trust it, export it:\n{indent(lines, '  ')}"
    )


def identify_framework_file(path: Path) -> ExportHint | None:
    """Return the hint for the file at `path`, or None if it may be ONNX."""
    with path.open("rb") as file:
        content = file.read(MAX_INSPECTED_BYTES)
    if content.startswith(_HDF5_MAGIC):
        return KERAS_MODEL if b"model_config" in content else KERAS_WEIGHTS
    if content.startswith(_ZIP_MAGIC):
        try:
            with zipfile.ZipFile(path) as archive:
                return _identify_archive(path, archive)
        except InputError:
            raise
        except Exception as error:
            raise InputError(f"{path} is a damaged zip archive: {error}; expected ONNX") from None
    if content.startswith(_PICKLE_MAGICS) or path.suffix.lower() in _PICKLE_SUFFIXES:
        is_joblib = path.suffix.lower() == ".joblib"
        return SCIKIT_LEARN if is_joblib else _identify_pickle(content)
    return None


def _identify_archive(path: Path, archive: zipfile.ZipFile) -> ExportHint:
    def read_entry(name: str, max_bytes: int = MAX_INSPECTED_BYTES) -> bytes:
        with archive.open(name) as entry:
            return entry.read(max_bytes)

    names = archive.namelist()
    if {"data", "policy.pth"} <= {*names}:
        return _identify_sb3_algorithm(path, read_entry("data", MAX_SB3_DATA_BYTES))
    if {"config.json", "model.weights.h5"} <= {*names}:
        return KERAS_MODEL
    if any(name.endswith("/constants.pkl") for name in names):
        return TORCHSCRIPT
    for name in names:
        if name.endswith("/data.pkl"):
            return _identify_pickle(read_entry(name))
    raise InputError(f"{path} is a zip archive of {names[:5]}; expected ONNX or a policy file")


def _identify_pickle(content: bytes) -> ExportHint:
    """A pickle contains the module and attribute names of its objects as text."""
    if b"sklearn." in content:
        return SCIKIT_LEARN
    is_state_dict = b"_rebuild_tensor" in content and b"_forward_hooks" not in content
    return STATE_DICT if is_state_dict else TORCH_MODULE


def _identify_sb3_algorithm(path: Path, content: bytes) -> ExportHint:
    data = json.loads(content)
    module = data.get("policy_class", {}).get("__module__", "")
    if module.startswith("sb3_contrib"):
        raise InputError(
            f"{path} is a Stable-Baselines3 policy from {module}; expected ONNX. Export its "
            "deterministic actor with torch.onnx.export, with any recurrent state as inputs"
        )
    # A custom policy class has its own module, so the hyperparameters identify the algorithm.
    keys = {"clip_range": "PPO", "target_entropy": "SAC", "policy_delay": "TD3"}
    keys["exploration_rate"] = "DQN"
    algorithm = next((name for key, name in keys.items() if key in data), "A2C")
    layers = _SB3_LAYERS[algorithm]
    if algorithm == "SAC" or data.get("policy_kwargs", {}).get("squash_output") in (True, "True"):
        layers += ", torch.nn.Tanh()"
    template = _SB3_TEMPLATE.replace("ALGORITHM", algorithm).replace("LAYERS", layers)
    return ExportHint(f"a Stable-Baselines3 {algorithm} model", template)
