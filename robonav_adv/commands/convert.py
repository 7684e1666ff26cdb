"""`convert`: convert a table to a bag, or a bag to a table."""

from pathlib import Path
from typing import Any

from pydantic import Field

from robonav_adv.commands.result import Result
from robonav_adv.errors import InputError
from robonav_adv.files import validate_output_path
from robonav_adv.recordings import ReadOptions, Recording, write_bag, write_table
from robonav_adv.robot import load_robot


class ConvertOptions(ReadOptions):
    """The settings of `convert`."""

    overwrite: bool = Field(False, description="Replace the target if it exists.")


OPTIONS = ConvertOptions


def convert(source: str | Path | Recording, target: str | Path, **options: Any) -> Result:
    """Write `source` to `target`: a table for the suffix `.csv`, a bag directory for no suffix."""
    settings = ConvertOptions.parse_values(options)
    path, robot = Path(target).expanduser(), load_robot(settings.robot)
    if path.suffix.lower() not in (".csv", "") or path.name in ("", ".."):
        raise InputError(f"target {target}: expected FILE.csv, or a bag directory with no suffix")
    if not isinstance(source, Recording):
        origin = Path(source).expanduser().resolve()
        if path.resolve() in (origin, *origin.parents):
            raise InputError(f"target {target} would overwrite the source; choose another path")
    validate_output_path(path, overwrite=settings.overwrite)
    recording = settings.load_recording(source)
    output_format, write = ("table", write_table) if path.suffix else ("bag", write_bag)
    write(path, recording, robot, overwrite=settings.overwrite)
    summary = {"path": str(path), "form": output_format, "frames": len(recording)}
    return Result(summary, lines=[f"Wrote {len(recording):,} frames to the {output_format} {path}"])
