"""Writing and reading `frames.csv` and `episodes.csv`. docs/reports.md defines the columns."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import orjson

from robonav_adv.evaluation.episodes.results import EpisodeOutcomes
from robonav_adv.evaluation.metrics.outcomes import DEVIATION_COLUMNS, FrameOutcomes, Series
from robonav_adv.files import escape_csv_cell, unescape_csv_cell
from robonav_adv.robot.spaces import NO_ACTION

BYTES_PER_READING, BYTES_PER_EPISODE = 9, 100
MAX_CHUNK_CELLS = 1_000_000
VERDICT_COLUMNS = ("verdict", "settled_by")
_ACTION_COLUMNS = ("truth", "clean_decision", "decision")
_FLAG_COLUMNS = ("labelled", "trained", "stale")
_FRAME_COLUMNS = ("frame", "time", *_ACTION_COLUMNS, *_FLAG_COLUMNS, "rule_holds", "latency")
_COMMAND_COLUMNS = {
    "clean_command": ["clean_linear", "clean_angular"],
    "command": ["linear", "angular"],
}
_TEXT_COLUMNS = (*Series._fields, *_ACTION_COLUMNS, *VERDICT_COLUMNS, "counterexample")


def estimate_csv_bytes(reading_count: int, episode_count: int = 0) -> int:
    """Estimate the file sizes. `reading_count` is the rows of `frames.csv` times the sensors."""
    return 2 * BYTES_PER_READING * reading_count + BYTES_PER_EPISODE * episode_count


def list_reading_columns(sensor_count: int) -> list[str]:
    return [f"{name}_{n + 1}" for name in ("clean", "attacked") for n in range(sensor_count)]


def format_numbers(*columns: Any) -> list[str]:
    """Format each row of the arrays `columns` in the fewest digits that parse back exactly."""
    table = np.ascontiguousarray(np.column_stack(columns))
    text = orjson.dumps(table, option=orjson.OPT_SERIALIZE_NUMPY).decode()
    return text[2:-2].replace("null", "").split("],[")


def _format_rows(series: Series, columns: Iterable[Iterable[str]]) -> str:
    prefix = ",".join(escape_csv_cell("" if value is None else str(value)) for value in series)
    return "".join([f"{prefix},{','.join(cells)}\n" for cells in zip(*columns, strict=True)])


class FrameCsvWriter:
    """Writes `frames.csv`, and flushes every batch so that a killed run keeps its rows."""

    def __init__(
        self,
        path: Path,
        action_names: Sequence[str],
        sensor_count: int,
        verdicts: bool = False,
        commands: bool = False,
    ) -> None:
        """Create the file at `path`. `verdicts` adds the `VERDICT_COLUMNS`.

        `commands` adds the columns of a policy file: `without_goal` and the velocities. Both
        together add the `DEVIATION_COLUMNS`.
        """
        self._has_commands, self._has_deviations = commands, commands and verdicts
        # The extra last entry maps `NO_ACTION` to an empty cell.
        self._action_cells = np.array([*map(escape_csv_cell, action_names), ""], object)
        header = [*Series._fields, *_FRAME_COLUMNS, *(VERDICT_COLUMNS if verdicts else ())]
        header += ["without_goal", *chain(*_COMMAND_COLUMNS.values())] if commands else []
        header += DEVIATION_COLUMNS if self._has_deviations else ()
        header += list_reading_columns(sensor_count)
        self._file = path.open("w", encoding="utf-8", newline="", buffering=1)
        self._file.write(",".join(header) + "\n")

    def write_outcomes(self, outcomes: FrameOutcomes, *verdict_cells: str) -> None:
        """Append one row per frame. `verdict_cells` fill the `VERDICT_COLUMNS` of every row."""
        if not len(outcomes):
            return
        columns = [
            format_numbers(outcomes.frame),
            format_numbers(outcomes.time.round(4)),
            *(self._action_cells[getattr(outcomes, name)] for name in _ACTION_COLUMNS),
            format_numbers(*(getattr(outcomes, name).astype(np.int8) for name in _FLAG_COLUMNS)),
            np.array(["0", "1", ""], object)[np.nan_to_num(outcomes.rule_holds, nan=2).astype(int)],
            format_numbers(outcomes.latency.round(6)),
            *([cell] * len(outcomes) for cell in verdict_cells),
        ]
        if self._has_commands:
            columns.append(format_numbers(outcomes.without_goal.astype(np.int8)))
            columns.append(format_numbers(outcomes.clean_command, outcomes.command))
        if self._has_deviations:
            empty = np.full((len(outcomes), len(DEVIATION_COLUMNS)), np.nan)
            columns.append(
                format_numbers(empty if outcomes.deviations is None else outcomes.deviations)
            )
        columns.append(format_numbers(outcomes.clean, outcomes.attacked))
        self._file.write(_format_rows(outcomes.series, columns))

    def close(self) -> None:
        self._file.close()


def append_episode_rows(path: Path, episodes: EpisodeOutcomes, files: Mapping[int, str]) -> None:
    """Append one row per episode to `path`. `files` maps an episode to its counterexample."""
    names = EpisodeOutcomes.get_columns()
    # The multiplication converts booleans to integers.
    columns = [format_numbers(np.round(getattr(episodes, name) * 1, 6)) for name in names]
    columns.append([files.get(episode, "") for episode in episodes.episode.tolist()])
    names.append("counterexample")
    with path.open("a", encoding="utf-8", newline="") as file:
        header = "" if file.tell() else ",".join([*Series._fields, *names]) + "\n"
        file.write(header + _format_rows(episodes.series, columns))


def read_episodes(path: Path) -> Iterator[EpisodeOutcomes]:
    """Yield the complete rows of an `episodes.csv` in batches."""
    for series, _, rows in _read_batches(path):
        # `lost`, `interventions` and all flags but `collided` are optional in format 1.
        flags = rows.reindex(columns=["collided", "has_goal", "reached_goal", "stalled"]) > 0
        counts = {name: rows.get(name, 0) for name in ("lost", "interventions")}
        table = rows.assign(**counts, **flags)
        columns = (table[name].to_numpy() for name in EpisodeOutcomes.get_columns())
        yield EpisodeOutcomes(series, *columns)


def read_frames(path: Path, action_names: Sequence[str]) -> Iterator[tuple[FrameOutcomes, Any]]:
    """Yield the complete rows of a `frames.csv` as the arguments of `write_outcomes`."""
    indices = {name: index for index, name in enumerate(action_names)} | {"": NO_ACTION}
    for series, verdict_cells, rows in _read_batches(path):
        columns = {name: rows[name].to_numpy() for name in _FRAME_COLUMNS}
        columns |= {name: columns[name] > 0 for name in _FLAG_COLUMNS}
        for name in _ACTION_COLUMNS:
            codes, cells = rows[name].factorize()
            columns[name] = np.array([indices[unescape_csv_cell(cell)] for cell in cells])[codes]
        for name in ("clean", "attacked"):
            columns[name] = rows.filter(regex=rf"^{name}_\d+$").to_numpy(np.float32)
        # Only the run of a policy file has these columns.
        columns["without_goal"] = rows.reindex(columns=["without_goal"]).to_numpy()[:, 0] > 0
        for name, names in _COMMAND_COLUMNS.items():
            columns[name] = rows.reindex(columns=names).to_numpy(np.float64)
        if DEVIATION_COLUMNS[0] in rows:
            columns["deviations"] = rows[list(DEVIATION_COLUMNS)].to_numpy(np.float64)
        yield FrameOutcomes(series, **columns), verdict_cells


def read_outcomes(path: Path, action_names: Sequence[str]) -> Iterator[FrameOutcomes]:
    """Yield the batches of `read_frames` without their verdicts."""
    return (outcomes for outcomes, _ in read_frames(path, action_names))


def _parse_float(cell: str) -> float:
    """Parse `cell` exactly, which the fast parser of pandas does not."""
    return float(cell or "nan")


def _read_batches(path: Path) -> Iterator[tuple[Series, list[str], Any]]:
    """Yield (series, verdict cells, DataFrame), without the partial last row of a killed run."""
    import pandas as pd

    row_count = quote_count = 0
    with path.open("rb") as file:
        header = file.readline().decode("utf-8-sig").strip().split(",")
        for line in file:
            quote_count += line.count(b'"')
            row_count += line.endswith(b"\n") and quote_count % 2 == 0
    if not row_count:
        return
    keys = [name for name in (*Series._fields, *VERDICT_COLUMNS) if name in header]
    with pd.read_csv(
        path,
        nrows=row_count,
        chunksize=max(1, MAX_CHUNK_CELLS // len(header)),
        dtype=dict.fromkeys(_TEXT_COLUMNS, str),
        keep_default_na=False,
        na_values={name: [""] for name in header if name not in _TEXT_COLUMNS},
        encoding_errors="replace",
        converters=dict.fromkeys(
            chain(*_COMMAND_COLUMNS.values(), DEVIATION_COLUMNS), _parse_float
        ),
    ) as chunks:
        for chunk in chunks:
            for cells, rows in chunk.groupby(keys, sort=False):
                model, attack, epsilon, *verdict_cells = map(unescape_csv_cell, cells)
                series = Series(model, attack, float(epsilon) if epsilon else None)
                yield series, verdict_cells, rows
