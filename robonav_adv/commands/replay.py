"""`replay`: a recording or a counterexample through the ROS nodes."""

from pathlib import Path
from typing import Any

from pydantic import Field

from robonav_adv.commands.result import Result
from robonav_adv.errors import InputError
from robonav_adv.nodes.runtime.options import ReplayOptions, SimulationOptions
from robonav_adv.nodes.runtime.supervisor import StatusCallback, run_replay, run_simulation
from robonav_adv.progress import show_progress
from robonav_adv.reports.accuracy_text import build_accuracy_table
from robonav_adv.reports.episode_text import describe_replay
from robonav_adv.reports.notes import build_accuracy_notes
from robonav_adv.results.counterexample_reader import CounterexampleFile, is_counterexample
from robonav_adv.simulation.shield import ShieldOptions


class ReplayCommandOptions(ShieldOptions, ReplayOptions):
    """The options of a recording, and those that need the simulator of a counterexample."""

    room: str | Path | None = Field(None, description="Replaces the room of a counterexample.")


OPTIONS = ReplayCommandOptions
_RECORDING_OPTIONS = ("attack", "attack_model", "step_frames")


def replay(recording: str | Path, **options: Any) -> Result:
    """Play a table, a bag or a counterexample through the nodes. Only `out` keeps the files."""
    settings = OPTIONS.parse_values(options)
    shown_fraction = 0.0
    with show_progress("Replaying", 1.0) as advance:

        def update_progress(status: dict[str, Any]) -> None:
            nonlocal shown_fraction
            advance(status["done"] / status["total"] - shown_fraction)
            shown_fraction = status["done"] / status["total"]

        if isinstance(recording, str | Path) and is_counterexample(Path(recording).expanduser()):
            return _replay_counterexample(recording, settings, options, update_progress)
        for name in ("room", *ShieldOptions.model_fields):
            if getattr(settings, name) != OPTIONS.model_fields[name].default:
                raise InputError(f"{name}: it applies to a counterexample, not to {recording}")
        summary = run_replay(recording, settings, update_progress)
    table = build_accuracy_table(summary)
    return Result(summary, table, build_accuracy_notes(summary), settings.out)


def _replay_counterexample(
    path: str | Path,
    settings: ReplayCommandOptions,
    options: dict[str, Any],
    on_status: StatusCallback,
) -> Result:
    """Drive the stored episode on the simulator node. `options` replace the stored settings."""
    # The command line passes every switch.
    values = {
        name: value for name, value in options.items() if value is not None and value is not False
    }
    for name in values:
        if name in _RECORDING_OPTIONS or name not in SimulationOptions.model_fields:
            raise InputError(f"{name}: it applies to a recording, and {path} is a counterexample")
    if len(settings.epsilon) > 1:
        raise InputError(f"epsilon: {len(settings.epsilon)} values; a counterexample expects one")
    # Errors in the files are reported before any node starts.
    names = SimulationOptions.model_fields.keys() - values.keys()
    stored = CounterexampleFile(path).build_settings(names)
    # The window determines whether the filter node runs.
    values.setdefault("filter_window", stored.get("filter_window", 1))
    simulation = SimulationOptions.parse_values({"rate": None, **values})
    summary = run_simulation(simulation, on_status, counterexample=path, overrides=[*values])
    if summary.get("interrupted"):
        raise KeyboardInterrupt
    passed = summary["counterexample"]["reproduced"]
    return Result(summary, (), [describe_replay(summary)], settings.out, passed)
