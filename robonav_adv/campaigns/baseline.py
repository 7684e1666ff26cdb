"""Metrics of an earlier run, and the check that it had the same settings and inputs as a job."""

import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from robonav_adv.campaigns.config import READ_OPTION_KEYS
from robonav_adv.campaigns.inputs import CampaignInputs
from robonav_adv.campaigns.job import Job, PlannedJob
from robonav_adv.campaigns.job_types import JOB_TYPES
from robonav_adv.campaigns.metrics import FIRST_COLLISION, STABILITY, get_metric
from robonav_adv.errors import InputError
from robonav_adv.evaluation.closed_loop import DEFAULT_EPISODE_COUNT
from robonav_adv.evaluation.config import AttackOptions, serialize_settings
from robonav_adv.evaluation.episodes.table import EPSILON_DECIMALS
from robonav_adv.recordings import ReadOptions, Recording
from robonav_adv.reports.text import format_attack_setting
from robonav_adv.results.csv_files import read_outcomes
from robonav_adv.results.run_directory import FRAMES_FILE, SUMMARY_FILE
from robonav_adv.results.schema import format_conditions, read_summary, resolve_run_directory
from robonav_adv.robot import Robot
from robonav_adv.robot.filters import FrameHistory, compute_median
from robonav_adv.settings_text import format_setting
from robonav_adv.simulation.shield import ShieldOptions
from robonav_adv.yaml_file import parse_yaml

READING_TOLERANCE = 1e-5
"""Metres."""
EPSILON_RESOLUTION = 10.0**-EPSILON_DECIMALS
"""Metres: without a collision, `first_collision` is at least this far beyond the last epsilon."""
_ROW_KEY_FIELDS = ("kind", "source", "threat", "attack", "epsilon", "seed")
_JOB_SETTINGS = ("duration", "goal_radius", "time_limit")
"""The settings of a job that `_ROW_KEY_FIELDS` does not include."""
_ROBOT_INTERFACE_KEYS: dict[str, Any] = {
    **dict.fromkeys(("format", "name", "message", "topic", "label_topic", "base_frame"), True),
    **dict.fromkeys(("velocity_topic", "velocity_stamped", "odometry_topic", "goal_topic"), True),
    "sonars": {"__all__": {"topic", "frame_id"}},
}
"""These affect no metric."""


class Baseline:
    """The output directory of an earlier campaign or command."""

    def __init__(self, path: Path, inputs: CampaignInputs) -> None:
        self._name, self._directory = f"the baseline {path}", resolve_run_directory(path)
        self._summary = summary = read_summary(self._directory / SUMMARY_FILE)
        self._inputs = inputs
        self._differences: dict[tuple[Any, ...], str | None] = {}
        if summary.get("interrupted"):
            raise InputError(f"{self._name} was interrupted; expected a complete run")
        settings = summary.get("settings", {})
        run_labels = {
            "kind": summary["command"],
            "source": Path(summary.get("recording") or settings.get("room") or "").name,
            "threat": format_conditions(settings),
            "seed": settings.get("seed", 0),
        }
        self._rows: dict[tuple[Any, ...], list[dict[str, Any]]] = {}
        probes = {_get_series(entry): entry for entry in summary.get("single_axis", ())}
        for row in summary["results"]:
            row.setdefault("single_axis", probes.get(_get_series(row)))
            if row.get("model") in summary.get(FIRST_COLLISION, ()):
                row.setdefault(FIRST_COLLISION, summary[FIRST_COLLISION][row["model"]])
            self._rows.setdefault(_get_row_key(run_labels | row), []).append(row)

    def get_metric(self, planned: PlannedJob, metric: str) -> float:
        """Return `metric` of the baseline row that matches `planned` in every setting.

        That row is of the model with the same name, or else of the only model.
        """
        labels, attack = planned.labels, format_attack_setting(planned.labels)
        rows = self._rows.get(_get_row_key(labels), [])
        if len({row.get("model") for row in rows}) > 1:
            rows = [row for row in rows if row.get("model") == labels["model"]]
        # Experiments may be renamed, and two of them may differ only in a setting.
        rows = sorted(rows, key=lambda row: row.get("experiment") != labels["experiment"])
        row = next((row for row in rows if not self._find_difference(planned, row)), {})
        if rows and not row:
            difference = self._find_difference(planned, rows[0])
            raise InputError(f"{self._name} has other settings: {difference}")
        if not isinstance(value := get_metric(row, metric), int | float):
            threat = f" with {labels['threat']}" if labels["threat"] else ""
            expected = _expand_key(_get_row_key(labels))
            candidates = ([*_compare_values(_expand_key(key), expected)] for key in self._rows)
            raise InputError(
                f"{self._name} has no {metric} from {planned.job.command} of {labels['model']} "
                f"on {labels['source']} under {attack}{threat}, seed {labels['seed']}"
                + "".join(f"; {text}" for text in min(candidates, key=len, default=[]))
            )
        if row.get("lost"):
            raise InputError(f"{self._name} lost {row['lost']} frames under {attack}; expected 0")
        counts = row["stability"] if metric == STABILITY else row
        if metric in ("robust_accuracy", STABILITY) and counts.get("unknown"):
            # Its unknown verdicts may all be provable, and must not lower the bound.
            return float((counts["proved"] + counts["unknown"]) / counts["frames"])
        if metric == FIRST_COLLISION and math.isinf(value):
            return float(max(planned.job.options["epsilon"]) + EPSILON_RESOLUTION)
        return float(value)

    def _find_difference(self, planned: PlannedJob, row: Mapping[str, Any]) -> str | None:
        """Return the first difference in settings or inputs between `planned` and `row`."""
        source = row.get("experiment"), row.get("source")
        if (key := (planned.labels["setting"], planned.job.source, source)) in self._differences:
            return self._differences[key]
        try:
            return self._differences.setdefault(key, next(self._compare_job(planned, row), None))
        except (LookupError, TypeError) as error:
            raise InputError(f"{self._name} has an incomplete {SUMMARY_FILE}: {error!r}") from None

    def _compare_job(self, planned: PlannedJob, row: Mapping[str, Any]) -> Iterator[str]:
        summary, job = self._summary, planned.job
        settings = summary.get("settings", {})
        if "campaign_text" in summary:
            settings = parse_yaml(summary["campaign_text"])["experiments"][row["experiment"]]
        job_type = JOB_TYPES[job.command]
        keys = [key for key in _JOB_SETTINGS if key in job_type.option_keys]
        yield from _compare_options(job_type.options_type, keys, settings, job.options)
        digests = summary.get("input_digests", {}).get(row.get("experiment"))
        if job.command == "simulate":
            digest = digests.get("scenarios") if digests else summary.get("scenario_digest")
            yield from self._compare_episodes(job, row, digest or settings.get("scenarios"))
        robots = Robot.parse_values(summary["robot"]), self._inputs.robot
        baseline, current = (
            robot.model_dump(mode="json", by_alias=True, exclude=_ROBOT_INTERFACE_KEYS)
            for robot in robots
        )
        yield from _compare_values(baseline, current, "robot")
        source = self._inputs.sources[job.source]
        if isinstance(source, Recording):
            yield from _compare_values(row["total_frames"], len(source), "total_frames")
        if digests:
            name, prefix = row["source"], "content hash of "
            # A classifier reads neither goals nor odometry, whose digest follows the `+`.
            is_policy = self._inputs.models[job.model].policy is not None
            hashes = digests["sources"][name], job.source
            old, new = (text if is_policy else text.partition("+")[0] for text in hashes)
            yield from _compare_values(old, new, prefix + name)
            name = "attack_model"
            yield from _compare_values(digests[name], job.attack_model, prefix + name)
        elif not isinstance(source, Recording):
            if "room" in summary:
                walls = source.walls.round(3).tolist()
                yield from _compare_values(summary["room"]["walls"], walls, "room.walls")
        elif (self._directory / FRAMES_FILE).is_file():
            yield from self._compare_frames(source, job.options.get("filter_window", 1))
        else:
            yield from _compare_options(ReadOptions, READ_OPTION_KEYS, settings, planned.arguments)

    def _compare_episodes(self, job: Job, row: Mapping[str, Any], scenarios: Any) -> Iterator[str]:
        """`scenarios` is the baseline's keyword, or the digest of its scenario file."""
        table = self._inputs.scenarios.get(job.scenarios or "")
        count = job.options.get("episodes") or (table.count if table else DEFAULT_EPISODE_COUNT)
        yield from _compare_values(row["episodes"], count, "episodes")
        key = "content hash of scenarios" if table else "scenarios"
        yield from _compare_values(scenarios, job.scenarios or job.options.get("scenarios"), key)

    def _compare_frames(self, recording: Recording, window: int) -> Iterator[str]:
        """Describe readings and labels in `frames.csv` that differ from those of `recording`."""
        filtered = compute_median(FrameHistory(window - 1).add_frames(recording.ranges), window)
        labels = np.full(len(recording), "") if recording.labels is None else recording.labels
        action_names = self._inputs.robot.action_names
        for outcomes in read_outcomes(self._directory / FRAMES_FILE, action_names):
            frames = outcomes.frame % len(recording)
            # A run stores its clean readings either before or after the filter.
            errors = [abs(outcomes.clean - r[frames]) for r in (recording.ranges, filtered)]
            for index, sensor in np.argwhere(np.minimum(*errors) > READING_TOLERANCE):
                readings = outcomes.clean[index, sensor], filtered[frames[index], sensor]
                key = f"reading {sensor + 1} of frame {frames[index]}"
                yield from _compare_values(f"{readings[0]:.7g} m", f"{readings[1]:.7g} m", key)
            stored = np.where(outcomes.labelled, np.array([*action_names, ""])[outcomes.truth], "")
            for index in np.flatnonzero((stored != labels[frames]) & ~outcomes.lost):
                key = f"label of frame {frames[index]}"
                yield from _compare_values(stored[index], labels[frames[index]], key)


def _compare_values(baseline: Any, current: Any, key: str = "") -> Iterator[str]:
    """Describe each leaf that differs between two JSON values at the dotted path `key`."""
    if isinstance(baseline, dict) and isinstance(current, dict):
        for name, value in current.items():
            yield from _compare_values(baseline.get(name), value, f"{key}.{name}".lstrip("."))
    elif isinstance(baseline, list) and isinstance(current, list):
        yield from _compare_values(len(baseline), len(current), f"length of {key}")
        for index, (old, new) in enumerate(zip(baseline, current, strict=False)):
            yield from _compare_values(old, new, f"{key}[{index}]")
    elif baseline != current:
        texts = [format_setting(value) or "unset" for value in (baseline, current)]
        yield f"{key} is {texts[0]} in the baseline and {texts[1]} in this campaign"


def _compare_options(options_type: Any, keys: Sequence[str], *settings: Any) -> Iterator[str]:
    """Compare `keys` of two `settings` after validation, which also fills in the defaults."""
    selected = ({key: values[key] for key in keys if key in values} for values in settings)
    baseline, current = (serialize_settings(options_type.parse_values(s)) for s in selected)
    return _compare_values(baseline, {key: current[key] for key in keys})


def _expand_key(key: tuple[Any, ...]) -> dict[str, str]:
    """Return the settings in a row's `key`, with an entry for each setting of its threat."""
    settings = dict(zip(_ROW_KEY_FIELDS, key, strict=True))
    threat = dict(item.partition(" ")[::2] for item in (settings.pop("threat") or "").split(", "))
    fields = AttackOptions.model_fields | ShieldOptions.model_fields
    values = {name: field.default for name, field in fields.items()} | settings
    return {name: threat.get(name, format_setting(value)) for name, value in values.items()}


def _get_series(row: Mapping[str, Any]) -> tuple[Any, ...]:
    return row.get("model"), row.get("attack"), row.get("epsilon")


def _get_row_key(row: Mapping[str, Any]) -> tuple[Any, ...]:
    return tuple(row.get(key) for key in _ROW_KEY_FIELDS)
