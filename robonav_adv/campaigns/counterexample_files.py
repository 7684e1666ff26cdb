"""The counterexamples of a campaign's jobs, in the format that `simulate` writes."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from robonav_adv.campaigns.job import PlannedJob
from robonav_adv.files import write_text_atomically
from robonav_adv.results.counterexamples import DIRECTORY, build_file_name, sort_entries
from robonav_adv.results.model_reference import create_model_reference


class CounterexampleExporter:
    """Writes to the run directory `directory`, or nothing if it is None."""

    def __init__(self, directory: Path | None) -> None:
        self._directory = directory
        self._entries: list[dict[str, Any]] = []

    def write_files(self, planned: PlannedJob, results: Sequence[Mapping[str, Any]]) -> None:
        """Write `results`, the counterexamples of the job of `planned`."""
        if not self._directory or not results:
            return
        labels = {key: planned.labels[key] for key in ("model", "experiment", "setting", "seed")}
        # A worker has the model only as content, and a cached job may have had another file.
        reference = create_model_reference(planned.arguments["model"], self._directory / DIRECTORY)
        for item in results:
            entry = item["entry"] | labels
            names = entry["model"], entry["attack"], entry["episode"]
            entry["file"] = build_file_name(len(self._entries) + 1, *names)
            write_text_atomically(path := self._directory / entry["file"], item["csv"])
            details = json.loads(item["json"]) | entry | {"model_source": reference}
            details["settings"]["model_classes"] = planned.arguments["model_classes"]
            write_text_atomically(path.with_suffix(".json"), json.dumps(details) + "\n")
            self._entries.append(entry)

    def list_entries(self) -> list[dict[str, Any]]:
        """Return the summary's `counterexamples`."""
        return sort_entries(self._entries)
