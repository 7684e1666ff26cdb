"""The life cycle of a run directory: validate, lock, write, and finish or handle an interrupt."""

import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from robonav_adv.errors import InputError
from robonav_adv.evaluation.metrics.outcomes import FrameOutcomes
from robonav_adv.files import validate_overwrite, write_text_atomically
from robonav_adv.results.csv_files import FrameCsvWriter
from robonav_adv.results.directory_lock import acquire_lock
from robonav_adv.results.frame_sample import FrameSample
from robonav_adv.results.run_directory import (
    FRAMES_FILE,
    RESULT_FILES,
    RUN_FILE,
    build_run_header,
    validate_output_directory,
    write_summary,
)
from robonav_adv.results.schema import Run
from robonav_adv.robot import Robot
from robonav_adv.signals import defer_signals


class RunWriter:
    """Writes one run. It holds the directory's lock until `finish_run`, `close` or `with` ends.

    `run.json` is written first, so that `report` can recover a killed run.
    """

    def __init__(
        self,
        directory: Path | None,
        header: Mapping[str, Any],
        write_report: Callable[[Run], None],
        *,
        overwrite: bool,
        required_bytes: int = 0,
        extra_files: Sequence[str] = (),
        resume: bool = False,
        get_partial_body: Callable[[], Mapping[str, Any]] | None = None,
    ) -> None:
        """Validate, create and lock `directory`. If it is None, no method writes a file.

        Args:
            header: The first keys of the summary, at least `command` and `settings`.
            write_report: Renders the finished run.
            overwrite: Delete the files of a previous run instead of raising `InputError`.
            required_bytes: The disk space that must be free.
            extra_files: Names of the caller's own output files, to which `overwrite` also applies.
            resume: Accept the directory of a run that ended before it wrote any results.
            get_partial_body: Returns the body to finish with if `KeyboardInterrupt` ends `with`.
        """
        self.directory = directory.expanduser() if directory else None
        self.header = build_run_header(header)
        self._write_report, self._get_partial_body = write_report, get_partial_body
        self._frames_csv: FrameCsvWriter | None = None
        self._sample, self._resources = FrameSample(), ExitStack()
        if not (path := self.directory):
            return
        validate_output_directory(
            path, overwrite=overwrite or resume, required_bytes=required_bytes
        )
        names = RESULT_FILES if resume else (RUN_FILE, *RESULT_FILES, *extra_files)
        protected_paths = [path / name for name in names]
        validate_overwrite(protected_paths, overwrite=overwrite)
        with ExitStack() as resources:
            try:
                path.mkdir(parents=True, exist_ok=True)
                resources.callback(acquire_lock(path).release)
            except OSError as error:
                raise InputError(f"cannot write the run to {path}: {error.strerror}") from None
            # Another run may have completed between the validation and the lock.
            validate_overwrite(protected_paths, overwrite=overwrite)
            write_text_atomically(path / RUN_FILE, json.dumps(self.header, indent=2))
            for name in (*RESULT_FILES, *extra_files):
                (path / name).unlink(missing_ok=True)
            self._resources = resources.pop_all()

    def __enter__(self) -> "RunWriter":
        return self

    def __exit__(self, error_type: object, error: object, traceback: object) -> None:
        with closing(self):
            if isinstance(error, KeyboardInterrupt) and self._get_partial_body:
                self.finish_run({"interrupted": True, **self._get_partial_body()})

    def open_frames_csv(self, robot: Robot, *, verdicts: bool = False) -> None:
        """Create `frames.csv`, with the verdict columns if `verdicts` is set."""
        if self.directory:
            path = self.directory / FRAMES_FILE
            commands = any(
                "action_space" in entry for entry in self.header.get("models", {}).values()
            )
            self._frames_csv = FrameCsvWriter(
                path, robot.action_names, robot.sensor_count, verdicts, commands
            )
            self._resources.callback(self._frames_csv.close)

    def write_outcomes(self, outcomes: FrameOutcomes, *verdict_cells: str) -> None:
        """Append `outcomes` to `frames.csv`. `verdict_cells` are a verdict and its reason."""
        if self._frames_csv:
            self._frames_csv.write_outcomes(outcomes, *verdict_cells)
            self._sample.add_outcomes(outcomes, *verdict_cells[:1])

    def finish_run(self, body: Mapping[str, Any]) -> dict[str, Any]:
        """Write `summary.json` and the report, and return the summary. `body` has `results`."""
        summary = {**self.header, **body}
        with closing(self), defer_signals():
            # A deferred interrupt must not replace the complete summary.
            self._get_partial_body = None
            if path := self.directory:
                try:
                    write_summary(path, summary)
                except InputError as error:
                    raise InputError(f"{error}; the rows written so far are kept") from None
                self._write_report(Run(summary, path, path.resolve().name, self._sample))
        return summary

    def close(self) -> None:
        """Close `frames.csv` and release the lock."""
        self._resources.close()
