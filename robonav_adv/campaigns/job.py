"""A campaign's unit of work, and the interface of the pools that run it."""

from collections.abc import Callable, Mapping
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

from robonav_adv.campaigns.inputs import CampaignInputs
from robonav_adv.evaluation.episodes.runners import TaskRunner
from robonav_adv.models import Model
from robonav_adv.reports.command_line import format_command_line

JobRow = dict[str, Any]
"""A job's result: a JSON row of metrics, with the indices of the failed frames or episodes.

The result of a `simulate` job has several of them, under `rows`.
"""


@dataclass(frozen=True)
class Job:
    """One model on one recording or room, for one attack, epsilon, threat and seed.

    A `simulate` job has all attacks and epsilons, because they share their counterexamples.
    Inputs are identified by digest, so a renamed or moved file keeps its cached results.
    """

    command: str
    model: str
    attack_model: str | None
    source: str
    options: Mapping[str, Any]
    """The settings of `command`, as JSON values."""
    scenarios: str | None = None
    """The digest of a scenario file."""


@dataclass(frozen=True)
class PlannedJob:
    """A row of the campaign's grid, with its job and that job's cache key."""

    job: Job
    key: str
    labels: Mapping[str, Any]
    """The first keys of the row."""
    arguments: Mapping[str, Any]
    """The job's inputs as arguments of its command."""
    row_count: int
    """The number of consecutive rows that have this job."""

    def format_command(self) -> str:
        """Return the command line that reruns this job with a full report."""
        settings = {**self.arguments, **self.job.options}
        summary = {"recording": settings.pop("recording", None), "settings": settings}
        return format_command_line({"command": self.job.command, **summary})


@dataclass(frozen=True)
class LoadedJob:
    """A job with its recording or room, its validated settings and its loaded model."""

    job: Job
    inputs: CampaignInputs
    source: Any
    options: Any
    model: Model
    run_tasks: TaskRunner


@dataclass(frozen=True)
class JobPool:
    """Local processes or a cluster."""

    submit_job: Callable[..., "Future[Any]"]
    """Schedules `worker.run_job` with the arguments that follow its `token`."""
    get_capacity: Callable[[], int]
    """Returns the number of jobs to keep submitted, so that no worker is idle."""
    check_health: Callable[[], None] = lambda: None
    """Raises if the pool can no longer complete its jobs. Called while no job completes."""
