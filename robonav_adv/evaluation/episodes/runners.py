"""The executors of `EpisodeTask`s: in this process, or on all cores."""

import pickle
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path

import numpy as np

from robonav_adv.evaluation.episodes.batch import EpisodeBatch
from robonav_adv.evaluation.episodes.tasks import EpisodeTask, ProgressCallback
from robonav_adv.process_pool import LazyProcessPool

MIN_POOL_COST = 20_000_000
"""The `EpisodeTask.cost` that outweighs the start-up of the workers."""
POOL_START_DELAY = 3.0
"""Seconds after which the workers also start for smaller tasks."""
PROGRESS_PERIOD = 0.2
"""Seconds between progress updates."""

TaskRunner = Callable[[Sequence[EpisodeTask], ProgressCallback], Iterable[EpisodeBatch]]
"""Returns the result of calling each of the independent tasks, in their order."""


def run_serially(
    tasks: Sequence[EpisodeTask], on_progress: ProgressCallback
) -> Iterator[EpisodeBatch]:
    """The `TaskRunner` that uses only the calling thread."""
    return (task(lambda fraction: on_progress(fraction / len(tasks))) for task in tasks)


@contextmanager
def open_pool_runner(worker_count: int | None) -> Iterator[TaskRunner]:
    """Yield the `TaskRunner` of one model on `worker_count` processes; None is one per core."""
    with closing(LazyProcessPool(worker_count, start_delay=0)) as pool:
        yield _PoolRunner(pool)


class _PoolRunner:
    def __init__(self, pool: LazyProcessPool) -> None:
        self._pool, self._start_time = pool, time.monotonic()
        self._is_usable: bool | None = None if pool.worker_count > 1 else False

    def __call__(
        self, tasks: Sequence[EpisodeTask], on_progress: ProgressCallback
    ) -> Iterator[EpisodeBatch]:
        if self._is_usable is None and len(tasks) > 1:
            is_large = sum(task.cost for task in tasks) >= MIN_POOL_COST
            is_large |= time.monotonic() - self._start_time > POOL_START_DELAY
            self._is_usable = self._can_send(tasks[0]) if is_large else None
        is_parallel = self._is_usable and len(tasks) > 1
        return (self._run_in_pool if is_parallel else run_serially)(tasks, on_progress)

    def _can_send(self, task: EpisodeTask) -> bool:
        """Whether a worker can load `task`, whose model may be any Python object."""
        from loky.backend.reduction import dumps

        try:
            self._pool.submit_task(partial(_load_task, bytes(dumps(task)))).result()
        except Exception:
            return False
        return True

    def _run_in_pool(
        self, tasks: Sequence[EpisodeTask], on_progress: ProgressCallback
    ) -> Iterator[EpisodeBatch]:
        with tempfile.TemporaryDirectory() as directory:
            path, reported = Path(directory, "progress"), 0.0
            fractions = np.memmap(path, float, "w+", shape=len(tasks))
            futures: dict[int, Future[EpisodeBatch]] = {}
            for index in range(len(tasks)):
                # Submitting only a few tasks ahead bounds the results that wait in memory.
                stop = min(index + 2 * self._pool.worker_count, len(tasks))
                for task_index in range(index + len(futures), stop):
                    task = partial(_run_task, tasks[task_index], path, task_index)
                    futures[task_index] = self._pool.submit_task(task)
                is_done = False
                while not is_done:
                    is_done = bool(wait([futures[index]], PROGRESS_PERIOD).done)
                    on_progress((completed := float(fractions.mean())) - reported)
                    reported = completed
                yield futures.pop(index).result()


def _load_task(data: bytes) -> None:
    pickle.loads(data)


def _run_task(task: EpisodeTask, progress_path: Path, index: int) -> EpisodeBatch:
    """Run `task`, and add its progress to entry `index` of the shared array."""
    fractions = np.asarray(np.memmap(progress_path, float, "r+"))

    def add_progress(fraction: float) -> None:
        fractions[index] += fraction

    return task(add_progress)
