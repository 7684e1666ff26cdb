"""The entry point for reading a table or a bag."""

import logging
import re
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BeforeValidator, Field

from robonav_adv.errors import InputError
from robonav_adv.recordings.labels import normalize_code, resolve_labels
from robonav_adv.recordings.recording import BAG_SUFFIXES, Recording
from robonav_adv.recordings.tables.reader import read_table
from robonav_adv.robot.config import DEFAULT_ROBOT, Robot, load_robot
from robonav_adv.settings import CaseInsensitive, CommaList, Settings


def _to_code_pairs(codes: Any) -> Any:
    return [f"{code}={name}" for code, name in codes.items()] if isinstance(codes, dict) else codes


def _parse_code_pair(pair: Any) -> str:
    if not (parts := re.fullmatch(r"\s*([^=\s][^=]*?)\s*=\s*(\S.*?)\s*", str(pair))):
        raise ValueError(f"expected pairs such as 1=Move-Forward, got '{pair}'")
    return f"{normalize_code(parts[1])}={parts[2]}"


CodePairs = CommaList[Annotated[str, BeforeValidator(_parse_code_pair)]]


class ReadOptions(Settings):
    """Settings for reading a recording."""

    robot: str | Path | Robot = Field(DEFAULT_ROBOT, description="Robot file or built-in robot.")
    unit: CaseInsensitive[Literal["m", "cm", "mm"]] = Field(
        "m", description="Unit of a table's readings."
    )
    label_codes: Annotated[CodePairs, BeforeValidator(_to_code_pairs)] = Field(
        (), description="Action for each numeric label, such as 1=Move-Forward,2=Sharp-Right-Turn."
    )

    def load_recording(self, source: str | Path | Recording) -> Recording:
        """Read the table or bag at `source`, or validate a `Recording` against the robot."""
        robot = load_robot(self.robot)
        if isinstance(source, Recording):
            return _validate_recording(source, robot, self.codes)
        path = resolve_recording_path(source)
        if is_bag(path):
            from robonav_adv.recordings.bags.reader import read_bag

            recording = read_bag(path, robot, self.codes)
        else:
            recording = read_table(path, robot, self.unit, self.codes)
        for note in recording.notes:
            logging.getLogger(__name__).warning("%s: %s", recording.name, note)
        return recording

    @property
    def codes(self) -> dict[str, str]:
        """The action name for each normalized code."""
        codes: dict[str, str] = {}
        for code, name in (pair.split("=", 1) for pair in self.label_codes):
            if codes.setdefault(code, name) != name:
                raise InputError(f"label_codes: {code} maps to both {codes[code]} and {name}")
        return codes


def read_recording(source: str | Path | Recording, **options: Any) -> Recording:
    """Read the table or bag at `source`. `options` are the fields of `ReadOptions`."""
    return ReadOptions.parse_values(options).load_recording(source)


def resolve_recording_path(source: str | Path) -> Path:
    """Return the path of an existing table or bag. `metadata.yaml` resolves to its directory."""
    path = Path(source).expanduser()
    if not str(source) or not path.exists():
        raise InputError(f"{source}: no such file or directory")
    return path.parent if path.name == "metadata.yaml" else path


def is_bag(path: Path) -> bool:
    return path.is_dir() or path.suffix.lower() in BAG_SUFFIXES


def _validate_recording(recording: Recording, robot: Robot, codes: dict[str, str]) -> Recording:
    if (sensor_count := recording.ranges.shape[1]) != robot.sensor_count:
        raise InputError(
            f"{recording.name} has {sensor_count} sensors, expected {robot.sensor_count} for "
            f"{robot.name}; set `robot` to the matching robot file"
        )
    if recording.labels is None:
        return recording
    names = np.asarray(recording.labels, dtype=str).tolist()
    labels = resolve_labels(names, robot, codes, lambda row: f"{recording.name}, frame {row + 1}")
    if labels is not None and np.array_equal(labels, recording.labels):
        return recording
    return replace(recording, labels=labels)
