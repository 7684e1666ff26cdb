"""Writes the monitor's output directory while frames arrive."""

import logging
import shutil
import time
from pathlib import Path
from typing import Any

import numpy as np

from robonav_adv.arrays import Frames
from robonav_adv.attacks import parse_attack
from robonav_adv.errors import InputError
from robonav_adv.evaluation.episodes.search import describe_information
from robonav_adv.evaluation.header import describe_experiment
from robonav_adv.evaluation.metrics.accumulator import MetricAccumulator, SeriesAccumulators
from robonav_adv.evaluation.metrics.influence import describe_model
from robonav_adv.evaluation.metrics.outcomes import FrameOutcomes
from robonav_adv.files import validate_output_path, validate_overwrite
from robonav_adv.models import Model
from robonav_adv.nodes.monitoring.collisions import write_collisions
from robonav_adv.nodes.runtime.counterexample import CounterexampleSource
from robonav_adv.nodes.runtime.graph import RunType
from robonav_adv.nodes.runtime.options import MonitorParameters
from robonav_adv.recordings.write import BagWriter
from robonav_adv.reports.html import write_report
from robonav_adv.results.counterexamples import list_counterexample_files
from robonav_adv.results.csv_files import estimate_csv_bytes
from robonav_adv.results.run_directory import generate_run_path, validate_output_directory
from robonav_adv.results.run_writer import RunWriter
from robonav_adv.robot import Robot

BAG_DIRECTORY = "bag"
MAX_SAMPLE_FRAMES = 1000
_COMMANDS = {RunType.SIMULATE: "demo", RunType.GAZEBO: "live"}
_LOG_SETTINGS = ("recent_frames", "log_period")


class NodeRunWriter:
    """Creates the directory at the first frame, so a run that cannot start leaves no files."""

    def __init__(
        self,
        settings: MonitorParameters,
        robot: Robot,
        model: Model,
        run_type: RunType,
        counterexample: CounterexampleSource | None,
    ) -> None:
        self._run_type, self._counterexample = run_type, counterexample
        self._settings, self._robot, self._model = settings, robot, model
        path = (settings.out or generate_run_path(Path("runs"), run_type.value)).expanduser()
        self.output_directory, self._bag_path = path, path / BAG_DIRECTORY
        validate_output_directory(path, overwrite=settings.overwrite)
        validate_overwrite(list_counterexample_files(path), overwrite=settings.overwrite)
        if settings.record:
            validate_output_path(self._bag_path, overwrite=settings.overwrite)
        command = "replay" if counterexample else _COMMANDS.get(run_type, run_type.value)
        self._header = describe_experiment(command, settings, robot, [model])
        self._header["kind"] = run_type.value
        self._header["same_frames"] = run_type is RunType.REPLAY and not settings.step_frames
        for name in _LOG_SETTINGS:
            del self._header["settings"][name]
        self._accumulators = SeriesAccumulators(robot.action_names)
        self._total_count = self._pass_frames = 0
        self._writer: RunWriter | None = None
        self._bag: BagWriter | None = None
        self._sample: Frames = np.empty((0, robot.sensor_count), np.float32)
        self._stride = 1

    @property
    def is_open(self) -> bool:
        return self._writer is not None

    def record_source(self, source: dict[str, Any]) -> None:
        """Add the values of the `source` event to the header."""
        self._header["settings"] |= source["settings"]
        self._total_count, self._pass_frames = source["frames"] or 0, source.get("pass_frames", 0)
        if "recording" in source:
            self._header["recording"] = source["recording"]

    def add_outcomes(self, outcomes: FrameOutcomes) -> MetricAccumulator:
        """Write `outcomes`, and return the updated accumulator of their series."""
        self._open_writer().write_outcomes(outcomes)
        selected = outcomes.clean[(outcomes.frame % self._stride == 0) & ~outcomes.lost]
        self._sample = np.concatenate([self._sample, selected])
        if len(self._sample) > MAX_SAMPLE_FRAMES:
            self._sample, self._stride = self._sample[::2], self._stride * 2
        return self._accumulators.add_outcomes(outcomes)

    def record_message(self, topic: str, type_name: str, data: bytes) -> None:
        """Append the serialized message `data` to the run's bag."""
        if self._bag is None:
            self._open_writer()
            shutil.rmtree(self._bag_path, ignore_errors=True)
            self._bag = BagWriter(self._bag_path)
        self._bag.add_topic(topic, type_name)
        self._bag.write_message(topic, data, time.time_ns())

    def finish_run(self, extra_fields: dict[str, Any]) -> None:
        """Write the summary, which includes `extra_fields`, and the report."""
        with self._open_writer() as writer:
            if self._bag:
                self._bag.close()
            rows: list[Any] = self._accumulators.build_rows()
            is_complete = all(row["total_frames"] == self._pass_frames for row in rows)
            models = {self._model.name: describe_model(self._model, self._sample)}
            body: dict[str, Any] = {"models": models, "same_frames": len(rows) < 2 or is_complete}
            if self._run_type is RunType.SIMULATE:
                body |= self._describe_collisions(extra_fields.get("closed_loop", {}))
                if not self._counterexample:
                    rows = [row | describe_information(parse_attack(row["attack"])) for row in rows]
            writer.finish_run({**body, **extra_fields, "results": rows})

    def _describe_collisions(self, closed_loop: dict[str, Any]) -> dict[str, Any]:
        """Return the result of a counterexample's replay, or else store the run's collisions."""
        collisions, settings = closed_loop.get("collisions", []), self._header["settings"]
        if stored := self._counterexample:
            result = {
                "file": str(stored.path),
                "overrides": list(stored.overrides),
                "expected_time": stored.details.time,
                "reproduced": bool(collisions),
                "time": round(collisions[0]["steps"] / self._robot.rate, 3) if collisions else None,
            }
            return {"counterexample": result}
        try:
            entries = collisions and write_collisions(self.output_directory, settings, collisions)
        except InputError as error:
            logging.getLogger(__name__).warning("The collisions were not stored: %s", error)
            entries = []
        return {"counterexamples": entries}

    def _open_writer(self) -> RunWriter:
        if self._writer is None:
            self._writer = RunWriter(
                self.output_directory,
                self._header,
                write_report,
                overwrite=self._settings.overwrite,
                required_bytes=estimate_csv_bytes(self._robot.sensor_count * self._total_count),
            )
            for path in list_counterexample_files(self.output_directory):
                path.unlink()
            self._writer.open_frames_csv(self._robot)
        return self._writer
