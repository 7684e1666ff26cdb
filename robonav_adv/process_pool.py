"""A process pool that starts on demand, and whose workers exit with their parent."""

import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

from robonav_adv.arrays import configure_allocator

K = TypeVar("K")
R = TypeVar("R")

POOL_START_DELAY = 0.3
"""Seconds: approximately the start-up time of the workers."""
_THREAD_COUNT_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


class LazyProcessPool:
    """Runs each task on one thread. loky neither forks nor imports the caller's main script."""

    def __init__(
        self,
        worker_count: int | None,
        initializer: Callable[[], None] | None = None,
        start_delay: float | None = None,
    ) -> None:
        """`worker_count` defaults to the core count. With 1, all tasks run in this process.

        Each worker process calls `initializer` once. Tasks run in this process until they have
        taken `start_delay` seconds, by default `POOL_START_DELAY`.
        """
        from loky import cpu_count

        # A daemon process, such as a worker of another pool, cannot have children.
        is_daemon = multiprocessing.current_process().daemon
        self.worker_count: int = 1 if is_daemon else worker_count or cpu_count()
        self._initializer = initializer
        self._remaining_delay = POOL_START_DELAY if start_delay is None else start_delay
        self._thread_pools = ThreadpoolController()
        self._executor: Any = None

    def run_tasks(self, tasks: Iterable[tuple[K, Callable[[], R]]]) -> Iterator[tuple[K, R]]:
        """Consume `(key, task)` pairs lazily, and yield `(key, result)` in completion order."""
        running: dict[Future[R], K] = {}

        def collect_results() -> Iterator[tuple[K, R]]:
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                yield running.pop(future), future.result()

        for key, task in tasks:
            running[self.submit_task(task)] = key
            if not self._executor or len(running) > self.worker_count:
                yield from collect_results()
        while running:
            yield from collect_results()

    def submit_task(self, task: Callable[[], R]) -> "Future[R]":
        """Schedule the picklable `task`. If it runs in this process, it completes at once."""
        if self.worker_count == 1 or self._remaining_delay > 0:
            return self._run_in_process(task)
        from loky import ProcessPoolExecutor

        self._executor = self._executor or ProcessPoolExecutor(
            self.worker_count,
            initializer=_initialize_worker,
            initargs=(os.getpid(), self._initializer),
            env=dict.fromkeys(_THREAD_COUNT_VARIABLES, "1"),
        )
        # A new worker inherits the signal mask, so Ctrl-C cannot interrupt its start-up.
        previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
        try:
            return self._executor.submit(task)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)

    def close(self) -> None:
        """Kill the workers, without waiting for running tasks."""
        if self._executor:
            self._executor.shutdown(kill_workers=True)

    def _run_in_process(self, task: Callable[[], R]) -> "Future[R]":
        future: Future[R] = Future()
        start_time = time.monotonic()
        try:
            # The matrices are too small to benefit from BLAS threads.
            with self._thread_pools.limit(limits=1):
                future.set_result(task())
        except Exception as error:
            future.set_exception(error)
        self._remaining_delay -= time.monotonic() - start_time
        return future


def _initialize_worker(parent_pid: int, initializer: Callable[[], None] | None) -> None:
    def watch_parent() -> None:
        while os.getppid() == parent_pid:
            time.sleep(0.5)
        os._exit(1)

    # Ctrl-C signals the whole process group, but the parent terminates the workers. Unlike a
    # blocked or ignored signal, a handler is not inherited by the programs that a task starts.
    signal.signal(signal.SIGINT, lambda *_: None)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGINT})
    threading.Thread(target=watch_parent, daemon=True).start()
    configure_allocator()
    if initializer:
        initializer()
