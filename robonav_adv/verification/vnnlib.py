"""Exports verification problems as ONNX and VNN-LIB, the formats of VNN-COMP."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations, product
from pathlib import Path

import numpy as np

from robonav_adv.arrays import Frames
from robonav_adv.errors import InputError
from robonav_adv.files import validate_overwrite
from robonav_adv.limits import check_limit
from robonav_adv.models import Dense, Model
from robonav_adv.models.operators import Affine, Layer, Relu, fold_affine_layers
from robonav_adv.robot import Region, Threat
from robonav_adv.verification.network import to_relu_network
from robonav_adv.verification.verifier import Specification

MAX_SENSOR_SUBSETS, MAX_EXPORT_BYTES = 300, 2 * 1024**3
_BYTES_PER_READING = 60
# The timeout per property in instances.csv, in seconds.
_INSTANCE_TIMEOUT = 300


def export_instances(
    directory: Path, specifications: Sequence[Specification], threats: Mapping[float, Threat]
) -> None:
    """Write each model, one property per frame and threat, and instances.csv to `directory`.

    The keys of `threats` are their ε in metres.
    """
    import onnx

    from robonav_adv.models.onnx.writer import to_onnx

    directory.mkdir(parents=True, exist_ok=True)
    with (directory / "instances.csv").open("w", encoding="utf-8") as instances:
        for number, spec in enumerate(specifications, 1):
            name = f"{number}_{re.sub('[^A-Za-z0-9]+', '_', spec.model.name)[:80]}"
            model = to_affine_relu_model(
                spec.model, threats[max(threats)].build_region(spec.ranges)
            )
            onnx.save(to_onnx(model, batch_size=1), directory / f"{name}.onnx")
            for epsilon, threat in threats.items():
                (directory / name / str(epsilon)).mkdir(parents=True, exist_ok=True)
                region = threat.build_region(spec.ranges)
                for row, reference_class in enumerate(spec.reference_classes):
                    path = f"{name}/{epsilon}/{spec.frame_numbers[row]}.vnnlib"
                    text = format_vnnlib(region, row, reference_class, len(model.classes))
                    (directory / path).write_text(text, encoding="utf-8")
                    instances.write(f"{name}.onnx,{path},{_INSTANCE_TIMEOUT}\n")


def validate_export(
    directory: Path,
    specifications: Sequence[Specification],
    threats: Mapping[float, Threat],
    *,
    overwrite: bool,
) -> None:
    """Raise `InputError` if `directory` has files and not `overwrite`, or the export is too big."""
    if directory.exists() and not directory.is_dir():
        raise InputError(f"export: {directory} is a file; expected a directory")
    validate_overwrite(directory.glob("*"), overwrite=overwrite)
    byte_count = 0
    for spec, threat in product(specifications, threats.values()):
        # VNN-LIB has no cardinality constraint, so a property enumerates the sensor subsets.
        sensor_count = int(np.count_nonzero(threat.get_budget(spec.ranges.shape[1])))
        subset_count = math.comb(sensor_count, min(threat.max_sonars or 0, sensor_count))
        if subset_count > MAX_SENSOR_SUBSETS:
            raise InputError(
                f"export: max_sonars={threat.max_sonars} gives {subset_count:,} subsets of "
                f"{sensor_count} sensors; expected at most {MAX_SENSOR_SUBSETS}: reduce it, or "
                "restrict `sonars`"
            )
        byte_count += spec.ranges.size * _BYTES_PER_READING * (subset_count + 1)
    check_limit(byte_count, MAX_EXPORT_BYTES, "bytes of VNN-LIB to export")


def to_affine_relu_model(model: Model, region: Region) -> Dense:
    """Convert `model` to alternating Affine and Relu layers, which most verifiers require.

    A model of that form keeps its weights. Any other equals the result on `region`, except for the
    rounding of the new weights.
    """
    layers: list[Layer] = [Affine.from_arrays(np.eye(model.metadata.sensor_count))]
    for layer in to_relu_network(model, region, for_export=True).layers:
        layers.append(Affine(layer.weight, layer.bias))
        if layer.relu_mask.any():
            # A unit without a ReLU becomes relu(z) − relu(−z).
            identity = np.eye(len(layer.bias))
            split = np.hstack([identity, -identity[:, ~layer.relu_mask]])
            layers += [Affine.from_arrays(split), Relu(), Affine.from_arrays(split.T)]
    return Dense(fold_affine_layers(layers), model.metadata)


def format_vnnlib(region: Region, row: int, reference_class: int, class_count: int) -> str:
    """Return a property that is `sat` if a class can reach `reference_class` in frame `row`."""
    clean, lower, upper = region.clean[row], region.lower[row], region.upper[row]
    lines = [f"(declare-const X_{index} Real)" for index in range(len(clean))]
    lines += [f"(declare-const Y_{index} Real)" for index in range(class_count)]
    lines += [f"(assert {bound})" for bound in _format_input_bounds(lower, upper)]
    if region.max_sensors is not None:
        lines.append("(assert (or")
        for subset in combinations(np.flatnonzero(region.budget[0]), region.max_sensors):
            bounds = np.where(np.isin(np.arange(len(clean)), subset), [lower, upper], clean)
            lines.append(f"  (and {' '.join(_format_input_bounds(*bounds))})")
        lines.append("))")
    others = (index for index in range(class_count) if index != reference_class)
    disjuncts = " ".join(f"(and (>= Y_{index} Y_{reference_class}))" for index in others)
    return "\n".join([*lines, f"(assert (or {disjuncts}))", ""])


def _format_input_bounds(lower: Frames, upper: Frames) -> Iterator[str]:
    for index, bounds in enumerate(zip(lower.tolist(), upper.tolist(), strict=True)):
        for operator, bound in zip((">=", "<="), bounds, strict=True):
            # Not all VNN-LIB parsers accept exponents.
            yield f"({operator} X_{index} {np.format_float_positional(bound, trim='0')})"
