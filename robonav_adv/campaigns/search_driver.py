"""Spreads the collision search of `simulate` jobs over the workers of a pool."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, Future
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

from robonav_adv.attacks import parse_attack
from robonav_adv.campaigns import worker
from robonav_adv.campaigns.job import Job, JobPool, JobRow
from robonav_adv.evaluation.episodes.batch import EpisodeBatch
from robonav_adv.evaluation.episodes.search import uses_search
from robonav_adv.evaluation.episodes.tasks import EpisodeTask


def has_search(job: Job) -> bool:
    attacks = map(parse_attack, job.options["attack"] if job.command == "simulate" else ())
    return any(map(uses_search, attacks))


class _SearchDriver:
    """Schedules each search in a thread of this process. Any other job runs whole on a worker.

    A thread holds the lock unless it waits for a task, because a model may not be thread-safe.
    """

    def __init__(self, token: str, submit: Callable[..., "Future[Any]"]) -> None:
        self._token, self._submit = token, submit
        self._lock, self._is_closed = threading.Lock(), False

    def submit_job(self, job: Job) -> "Future[JobRow]":
        if not has_search(job):
            with self._lock:
                return self._submit(job)
        future: Future[JobRow] = Future()
        threading.Thread(target=self._drive_search, args=(job, future), daemon=True).start()
        return future

    def close(self) -> None:
        with self._lock:
            self._is_closed = True

    def _drive_search(self, job: Job, future: "Future[JobRow]") -> None:
        try:
            with self._lock:
                run_tasks = partial(self._run_tasks, job)
                future.set_result(worker.run_job(self._token, job, run_tasks=run_tasks))
        except BaseException as error:
            future.set_exception(error)

    def _run_tasks(self, job: Job, tasks: Sequence[EpisodeTask], _: Any) -> Iterator[EpisodeBatch]:
        if self._is_closed:
            raise CancelledError
        # Each worker has the models already.
        futures = [self._submit(job, worker.replace_models(task, None, None)) for task in tasks]
        while futures:
            self._lock.release()
            try:
                batch = futures.pop(0).result()
            finally:
                self._lock.acquire()
            yield batch


@contextmanager
def distribute_searches(token: str, pool: JobPool) -> Iterator[JobPool]:
    """Yield `pool` with its searches split into tasks. This process must have `token`'s inputs."""
    driver = _SearchDriver(token, pool.submit_job)
    try:
        yield replace(pool, submit_job=driver.submit_job)
    finally:
        driver.close()
