"""A model as bytes or as a name, from which a worker without a shared disk can load it."""

import inspect
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import yaml

from robonav_adv.campaigns.digests import compute_digest
from robonav_adv.models import Model, load_model
from robonav_adv.models.load import list_model_files
from robonav_adv.models.policy_files.policy import PolicyModel
from robonav_adv.models.policy_files.reader import is_policy_file
from robonav_adv.robot import Robot
from robonav_adv.yaml_file import parse_yaml, read_yaml_text

PROBE_FRAME_COUNT = 4096


@dataclass(frozen=True)
class SerializedModel:
    content: bytes | str
    """The bytes of an ONNX file, or the name of the rule or of a Python object."""
    classes: Sequence[str] | None
    policy: dict[str, Any] | None = None
    """The values of the policy file, without `network`, which is `content`."""
    policy_path: Path | None = None
    """The policy file of a Python network, whose module may be in the same directory."""

    @classmethod
    def from_source(cls, source: str, classes: Sequence[str] | None) -> "SerializedModel":
        """Serialize the model `source`, which `load_model` has already accepted."""
        paths, policy = list_model_files(source), None
        if not paths:
            return cls(source, classes)
        if is_policy_file(paths[0]):
            policy = parse_yaml(read_yaml_text(path := paths.pop(0)))
            network = policy.pop("network")
            if not paths:
                return cls(network, classes, policy, path.absolute())
        import onnx

        # `onnx.load` inlines external weight files.
        return cls(onnx.load(paths[0], format="protobuf").SerializeToString(), classes, policy)

    def write_source(self, directory: Path) -> str:
        """Return a `source` for `load_model`, after writing any files to `directory`."""
        if self.policy_path and self.policy_path.is_file():
            return str(self.policy_path)
        stem, source = compute_digest(self.content, repr(self.policy))[:12], self.content
        if isinstance(source, bytes):
            (directory / f"{stem}.onnx").write_bytes(source)
            source = str(directory.absolute() / f"{stem}.onnx")
        if self.policy is None:
            return source
        text = yaml.safe_dump({"network": source, **self.policy}, sort_keys=False)
        (directory / f"{stem}.yaml").write_text(text, "utf-8")
        return str(directory / f"{stem}.yaml")

    def open_model(self, robot: Robot) -> Model:
        with TemporaryDirectory() as directory:
            return load_model(self.write_source(Path(directory)), self.classes, robot)

    def compute_key(self, model: Model) -> str:
        """Return the digest of `model`. Python code is identified by its module and its scores."""
        parts: list[Any] = [self.content, model.classes]
        if isinstance(model, PolicyModel):
            parts.append(repr(model.policy.config.model_dump(exclude={"network"})))
        if isinstance(self.content, bytes):
            return compute_digest(*parts)
        module = sys.modules.get(self.content.partition(":")[0]) if ":" in self.content else None
        text = Path(inspect.getfile(module)).read_bytes() if module else b""
        metadata, rng = model.metadata, np.random.default_rng(0)
        probe = rng.random((PROBE_FRAME_COUNT, metadata.sensor_count), np.float32)
        scores = model.compute_scores(0.1 + 5 * probe**2)
        return compute_digest(parts[0], text, scores, *parts[1:], metadata.training_hashes)
