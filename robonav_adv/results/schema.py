"""Reading and migrating summaries, and the `Run` that reports present."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import combinations
from pathlib import Path
from typing import Any

from robonav_adv.errors import InputError
from robonav_adv.results.frame_sample import FrameSample
from robonav_adv.results.run_directory import FORMAT_VERSION, REPORT_FILE, RUN_FILE, SUMMARY_FILE
from robonav_adv.settings_text import format_setting

ResultRow = Mapping[str, Any]
"""A row of `evaluation.metrics.rows`, selected by `row_type`. Commands may add keys."""

# The key that identifies each row type in a summary without `row_type`, in order of precedence.
_IDENTIFYING_KEYS = {"episode": "episodes", "verification": "proved", "attack": "robust_accuracy"}
# The settings that change the meaning of epsilon, with their defaults.
_DEFAULT_CONDITIONS = {
    "norm": "linf",
    "sonars": None,
    "max_sonars": None,
    "direction": "both",
    "target": None,
    "epsilon_scale": None,
    "attack_model": None,
    "filter_window": 1,
    "shield": None,
    "shield_faulty_sensors": 0,
}


def migrate_summary(summary: Mapping[str, Any]) -> dict[str, Any]:
    """Return `summary` with a `row_type` in each row. The rows of `paper` have no type."""

    def migrate_row(row: ResultRow) -> ResultRow:
        row_types = [row_type for row_type, key in _IDENTIFYING_KEYS.items() if key in row]
        return {"row_type": row_types[0], **row} if row_types else row

    if summary["command"] == "paper" or "results" not in summary:
        return dict(summary)
    return {**summary, "results": [migrate_row(row) for row in summary["results"]]}


def group_rows(rows: Iterable[ResultRow], key: str) -> dict[Any, list[ResultRow]]:
    """Group `rows` by their value of `key`, in order of first occurrence."""
    groups: dict[Any, list[ResultRow]] = {}
    for row in rows:
        groups.setdefault(row.get(key), []).append(row)
    return groups


def format_conditions(settings: Mapping[str, Any]) -> str:
    """List the threat `settings` that differ from their defaults; empty if none does."""
    return ", ".join(
        f"{name} {format_setting(settings[name])}"
        for name, default in _DEFAULT_CONDITIONS.items()
        if settings.get(name, default) != default
    )


@dataclass(frozen=True)
class Run:
    """A migrated summary, with its directory and frame sample if the run wrote files."""

    summary: Mapping[str, Any]
    directory: Path | None = None
    name: str = "run"
    sample: FrameSample = field(default_factory=FrameSample)
    model_labels: Mapping[str, str] = field(default_factory=dict)

    def get_model_label(self, model: str) -> str:
        """Return the display name of `model`."""
        return self.model_labels.get(model, model)

    @cached_property
    def rows(self) -> list[ResultRow]:
        """The typed result rows, with display names as `model`."""
        rows = (row for row in self.summary["results"] if "row_type" in row)
        labels = self.model_labels
        return [{**r, "model": labels[r["model"]]} if r["model"] in labels else r for r in rows]

    @property
    def same_frames(self) -> bool:
        """Whether every epsilon was evaluated on the same frames, so that the rows form a curve."""
        return bool(self.summary.get("same_frames", True))

    @property
    def conditions(self) -> str:
        return format_conditions(self.summary.get("settings", {}))


def resolve_run_directory(source: str | Path) -> Path:
    """Return the run directory that `source` is, or whose JSON file or report `source` is."""
    path = Path(source).expanduser()
    directory = path.parent if path.name in (RUN_FILE, SUMMARY_FILE, REPORT_FILE) else path
    if not str(source) or not path.exists():
        raise InputError(f"{source}: no such run directory")
    if not (directory / SUMMARY_FILE).is_file() and not (directory / RUN_FILE).is_file():
        raise InputError(f"{source} is not a run directory: expected {SUMMARY_FILE} or {RUN_FILE}")
    return directory


def read_summary(path: Path) -> dict[str, Any]:
    """Read, validate and migrate the `summary.json` or `run.json` at `path`."""
    try:
        summary = json.loads(path.read_bytes())
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}") from None
    if not isinstance(summary, dict) or not isinstance(summary.get("command"), str):
        raise InputError(f"{path} is not a run summary: expected an object with a 'command' string")
    if (version := summary.get("format")) != FORMAT_VERSION:
        raise InputError(f"{path} has format {version}; expected {FORMAT_VERSION}")
    rows = summary.get("results", [] if path.name == RUN_FILE else None)
    if not isinstance(rows, list) or not all(isinstance(row, dict) for row in rows):
        raise InputError(f"{path}: 'results' is {rows!r:.40}; expected a list of objects")
    return migrate_summary(summary)


def disambiguate_runs(runs: Sequence[Run]) -> list[Run]:
    """Return `runs`, with the run name added to each model whose rows must not be merged."""
    names = [run.name for run in runs]
    if len(set(names)) < len(names):
        names = [f"{number}: {name}" for number, name in enumerate(names, 1)]
    ambiguous_models = {
        model
        for first, second in combinations(runs, 2)
        for model in group_rows(first.rows, "model").keys() & group_rows(second.rows, "model")
        if not _can_merge(model, first, second)
    }
    return [
        replace(run, name=name, model_labels={m: f"{m} ({name})" for m in ambiguous_models})
        for run, name in zip(runs, names, strict=True)
    ]


def _can_merge(model: str, first: Run, second: Run) -> bool:
    """Whether two runs have disjoint row types for `model`, with the same inputs and threat."""

    def get_row_types(run: Run) -> set[str]:
        return {row["row_type"] for row in run.rows if row["model"] == model}

    def get_inputs(run: Run) -> list[Any]:
        entry = run.summary.get("models", {}).get(model, {})
        return [run.summary.get("recording"), run.summary.get("robot"), entry.get("recipe")]

    pairs = zip(get_inputs(first), get_inputs(second), strict=True)
    return (
        get_row_types(first).isdisjoint(get_row_types(second))
        and first.conditions == second.conditions
        and all(None in pair or pair[0] == pair[1] for pair in pairs)
    )
