"""Execution of the jobs that are not in the cache, locally or on a cluster."""

import logging
import secrets
from collections.abc import Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, wait
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from importlib.util import find_spec
from itertools import islice

from robonav_adv.campaigns import worker
from robonav_adv.campaigns.cache import JobCache
from robonav_adv.campaigns.job import JobPool, JobRow, PlannedJob
from robonav_adv.campaigns.job_types import JOB_TYPES
from robonav_adv.campaigns.plan import CampaignPlan
from robonav_adv.campaigns.search_driver import distribute_searches, has_search
from robonav_adv.errors import InputError
from robonav_adv.process_pool import LazyProcessPool
from robonav_adv.progress import show_progress

MAX_POOL_FAILURES = 3
HEALTH_CHECK_INTERVAL = 1.0
JOBS_PER_WORKER = 4
_logger = logging.getLogger(__name__)


def run_pending_jobs(
    plan: CampaignPlan, cache: JobCache, workers: int | None, scheduler: str | None, timeout: float
) -> int:
    """Run the jobs of `plan` that `cache` lacks, store their rows, and return the row count.

    They run on `workers` local processes (None: one per core), or on the Dask cluster at the
    address `scheduler`, which may be unresponsive or without workers for `timeout` seconds.
    """
    if scheduler and find_spec("distributed") is None:
        raise InputError("`scheduler` requires Dask; install robonav_adv with the extra [cluster]")
    total = sum(planned.row_count for planned in _iterate_pending_jobs(plan, cache))
    completed_count = failure_count = 0
    with show_progress("Running jobs", total) as advance:
        while next(_iterate_pending_jobs(plan, cache), None):
            try:
                with _open_pool(plan, cache, workers, scheduler, timeout) as pool:
                    for planned, row in _run_jobs(_iterate_pending_jobs(plan, cache), pool):
                        cache[planned.key] = row
                        completed_count, failure_count = completed_count + planned.row_count, 0
                        advance(planned.row_count)
            except KeyboardInterrupt:
                _logger.warning("Completed jobs are cached: run the campaign again to resume.")
                raise
            except BrokenExecutor:
                if (failure_count := failure_count + 1) == MAX_POOL_FAILURES:
                    raise InputError(
                        f"worker processes died {failure_count} times in a row, possibly out of "
                        "memory; completed jobs are cached: reduce `workers` and run again"
                    ) from None
                _logger.warning("A worker process died: resubmitting its jobs.")
    return completed_count


def _iterate_pending_jobs(plan: CampaignPlan, cache: JobCache) -> Iterator[PlannedJob]:
    """Yield each uncached job once, expensive types first, so that no long job runs alone last."""
    experiments, seen_keys = plan.config.experiments, set()
    for name in sorted(experiments, key=lambda n: list(JOB_TYPES).index(experiments[n].command)):
        for planned in plan.iterate_jobs(name):
            if planned.key not in seen_keys and planned.key not in cache:
                seen_keys.add(planned.key)
                yield planned


@contextmanager
def _open_pool(
    plan: CampaignPlan, cache: JobCache, workers: int | None, scheduler: str | None, timeout: float
) -> Iterator[JobPool]:
    token = f"robonav_adv-{secrets.token_hex(8)}"
    register = partial(worker.register_inputs, token, plan.inputs)
    with ExitStack() as stack:
        register()  # This process schedules the searches, and is the worker of a pool of one.
        stack.callback(worker.unregister_inputs, token)
        if scheduler:
            from robonav_adv.campaigns.cluster import open_cluster_pool

            pool = stack.enter_context(open_cluster_pool(token, plan.inputs, scheduler, timeout))
        else:
            worker_count = _count_workers(_iterate_pending_jobs(plan, cache), workers)
            processes = LazyProcessPool(worker_count, register, start_delay=0)
            stack.enter_context(closing(processes))
            pool = JobPool(
                lambda *values: processes.submit_task(partial(worker.run_job, token, *values)),
                lambda: JOBS_PER_WORKER * worker_count if processes.worker_count > 1 else 1,
            )
        is_parallel = scheduler or processes.worker_count > 1
        yield stack.enter_context(distribute_searches(token, pool)) if is_parallel else pool


def _count_workers(jobs: Iterable[PlannedJob], workers: int | None) -> int:
    """Return the number of local processes that `jobs` can use, up to `workers` or the cores."""
    from loky import cpu_count

    max_count = workers or cpu_count()
    first_jobs = [planned.job for planned in islice(jobs, max_count)]
    return max_count if any(map(has_search, first_jobs)) else max(1, len(first_jobs))


def _run_jobs(jobs: Iterable[PlannedJob], pool: JobPool) -> Iterator[tuple[PlannedJob, JobRow]]:
    """Yield each of `jobs` with its result, in completion order."""
    running: dict[Future[JobRow], PlannedJob] = {}

    def collect_rows(timeout: float) -> Iterator[tuple[PlannedJob, JobRow]]:
        completed = wait(running, timeout, FIRST_COMPLETED).done
        if not completed:
            pool.check_health()
        # Successful jobs come first, so that they are cached before an error is raised.
        for future in sorted(completed, key=lambda f: f.cancelled() or f.exception() is not None):
            planned = running.pop(future)
            try:
                yield planned, future.result()
            except InputError as error:
                labels = planned.labels
                raise InputError(f"{labels['setting']}, {labels['model']}: {error}") from None

    for planned in jobs:
        try:
            running[pool.submit_job(planned.job)] = planned
        except BrokenExecutor:
            yield from collect_rows(0)
            raise
        while len(running) >= pool.get_capacity():
            yield from collect_rows(HEALTH_CHECK_INTERVAL)
    while running:
        yield from collect_rows(HEALTH_CHECK_INTERVAL)
