"""Reads a counterexample, with the settings that reproduce it. It imports no code from a file."""

import json
from collections.abc import Collection, Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from robonav_adv.arrays import Frames
from robonav_adv.errors import InputError
from robonav_adv.recordings.recording import BAG_SUFFIXES
from robonav_adv.recordings.tables.parser import parse_number, read_table_rows
from robonav_adv.results.counterexample_writer import REPLAY_SETTINGS
from robonav_adv.results.counterexamples import STEP_COLUMNS
from robonav_adv.results.csv_files import list_reading_columns
from robonav_adv.results.model_reference import ModelReference, resolve_model_reference
from robonav_adv.robot import Robot
from robonav_adv.simulation import Room
from robonav_adv.simulation.scenarios.scenario_file import ScenarioTable


class _Details(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False, protected_namespaces=())


class _StoredRoom(_Details):
    name: str
    walls: list[tuple[float, float, float, float]] = Field(min_length=3)


class CounterexampleDetails(_Details):
    """The keys of the JSON file that a replay needs."""

    attack: str
    epsilon: float | None = Field(ge=0)
    episode: int = Field(ge=0, lt=2**31)
    time: float = Field(gt=0)
    goal: tuple[float, float] | None
    settings: dict[str, Any]
    model_source: ModelReference
    robot: Robot
    room: _StoredRoom


def is_counterexample(path: Path) -> bool:
    """Whether `path` is a table with the header of a counterexample."""
    if not path.is_file() or path.suffix.lower() in BAG_SUFFIXES:
        return False
    try:
        with closing(read_table_rows(path, ())) as rows:
            header = next(rows, (0, []))[1]
    except InputError:
        return False
    return [cell.strip() for cell in header[:7]] == [*STEP_COLUMNS, "clean_1"]


class CounterexampleFile:
    """The CSV at `path`, and the JSON file beside it."""

    def __init__(self, path: str | Path) -> None:
        self.path = path = Path(path).expanduser()
        if not is_counterexample(path):
            problem = "is not a counterexample" if path.exists() else "does not exist"
            raise InputError(f"{path} {problem}; expected a CSV from a run's counterexamples/")
        json_path, expected = path.with_suffix(".json"), "expected the file that `simulate` wrote"
        try:
            self.details = CounterexampleDetails.model_validate(json.loads(json_path.read_bytes()))
        except OSError as error:
            raise InputError(f"{json_path}: {error.strerror}; {expected} beside the CSV") from None
        except ValidationError as error:
            first = error.errors()[0]
            key = ".".join(map(str, first["loc"]))
            raise InputError(f"{json_path}, {key}: {first['msg']}; {expected}") from None
        except (ValueError, RecursionError) as error:
            raise InputError(f"{json_path} is not valid JSON: {error}; {expected}") from None

    def build_settings(self, names: Collection[str]) -> dict[str, Any]:
        """Return the stored values of those settings in `names` that the file determines."""
        details = self.details
        values = {name: details.settings.get(name) for name in REPLAY_SETTINGS}
        values |= {"attack": [details.attack], "epsilon": details.epsilon, "robot": details.robot}
        if "model" in names:
            values["model"] = [resolve_model_reference(details.model_source, self.path.parent)]
        if "room" in names:
            values["room"] = Room.from_walls(details.room.name, np.array(details.room.walls))
        return {name: values[name] for name in names if values.get(name) is not None}

    def read_scenario(self) -> ScenarioTable:
        """Return the start pose and the goal."""
        (row,) = islice(self._iterate_rows(), 1)
        goal = self.details.goal or (np.nan, np.nan)
        return ScenarioTable(self.path, [2], np.array([[*row[1:4], *goal]]))

    def read_frames(self) -> tuple[Frames, Frames]:
        """Return the (steps, sensors) clean and attacked readings."""
        rows = [np.array(row[len(STEP_COLUMNS) :], np.float32) for row in self._iterate_rows()]
        clean, attacked = np.split(np.array(rows), 2, axis=1)
        return clean, attacked

    def _iterate_rows(self) -> Iterator[list[float]]:
        columns = [*STEP_COLUMNS, *list_reading_columns(self.details.robot.sensor_count)]
        step = 0
        with closing(read_table_rows(self.path, ())) as rows:
            for number, cells in islice(rows, 1, None):
                if not "".join(cells).strip():
                    continue
                try:
                    values = [parse_number(cell) for cell in cells]
                except ValueError:
                    values = []
                if (
                    len(values) != len(columns)
                    or values[0] != step
                    or not np.isfinite(values).all()
                ):
                    expected = f"{len(columns)} finite numbers, starting with step {step}"
                    raise InputError(f"{self.path}, row {number}: expected {expected}")
                yield values
                step += 1
        if not step:
            raise InputError(f"{self.path} has no step; expected a row for each step")
