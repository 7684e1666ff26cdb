"""A job pool on a Dask cluster. Dask schedules the jobs, and reruns those of a dead worker."""

import asyncio
import logging
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from functools import partial
from time import monotonic
from typing import Any

from distributed import Client, KilledWorker, WorkerPlugin
from distributed.client import ClosedClientError
from distributed.comm import get_address_host_port
from threadpoolctl import threadpool_limits

from robonav_adv.campaigns import worker
from robonav_adv.campaigns.digests import compute_code_digest
from robonav_adv.campaigns.inputs import CampaignInputs
from robonav_adv.campaigns.job import JobPool
from robonav_adv.errors import InputError

CONNECT_TIMEOUT = 5
POLL_INTERVAL = 1
JOBS_PER_THREAD = 8


class _InputsPlugin(WorkerPlugin):
    """Registers the inputs on every worker, including those that join or restart later."""

    def __init__(self, token: str, inputs: CampaignInputs) -> None:
        self._install = partial(worker.register_inputs, token, inputs)
        self._uninstall = partial(worker.unregister_inputs, token)

    def setup(self, worker: Any) -> None:
        threadpool_limits(1)
        self._install()

    def teardown(self, worker: Any) -> None:
        self._uninstall()


def _run_remote_job(token: str, code_digest: str, *arguments: Any) -> Any:
    if compute_code_digest() != code_digest:
        raise InputError("a worker's robonav_adv differs from the client's; expected the same code")
    return worker.run_job(token, *arguments)


class _ClusterMonitor:
    """Counts the worker threads of a cluster, and raises after `timeout` seconds without any."""

    def __init__(self, client: Client, address: str, timeout: float) -> None:
        self._client, self._address, self._timeout = client, address, timeout
        self._thread_count = 0
        self._next_poll_time = 0.0
        self._deadline: float | None = None

    def get_capacity(self) -> int:
        """Return the number of jobs to keep submitted."""
        if monotonic() >= self._next_poll_time:
            self._thread_count = self._count_threads()
        return JOBS_PER_THREAD * max(self._thread_count, 1)

    def check_health(self) -> None:
        if self._count_threads():
            return
        if self._deadline is None:
            self._deadline = monotonic() + self._timeout
            message = "The scheduler at %s has no worker: waiting up to %g s."
            logging.getLogger(__name__).warning(message, self._address, self._timeout)
        elif monotonic() >= self._deadline:
            raise InputError(
                f"the scheduler at {self._address} had no worker for {self._timeout:g} s "
                "(`worker_timeout`); completed jobs are cached: start a worker and run again"
            )

    def _count_threads(self) -> int:
        if self._client.status != "running":
            raise ConnectionError(f"client status is {self._client.status}")
        timeout = max(self._timeout, CONNECT_TIMEOUT)
        thread_count: int = sum(self._client.nthreads(callback_timeout=timeout).values())
        self._next_poll_time = monotonic() + POLL_INTERVAL
        if thread_count:
            self._deadline = None
        return thread_count


@contextmanager
def open_cluster_pool(
    token: str, inputs: CampaignInputs, address: str, worker_timeout: float
) -> Iterator[JobPool]:
    """Connect to the scheduler at `address`, and send `inputs` to its workers as `token`."""
    try:
        # A client with a malformed address hangs when Python exits.
        get_address_host_port(address, strict=False)
        client = Client(address, timeout=CONNECT_TIMEOUT, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"no Dask scheduler responds at {address}: {error}") from None

    monitor, is_connected = _ClusterMonitor(client, address, worker_timeout), True
    with client:
        try:
            client.register_plugin(_InputsPlugin(token, inputs), name=token)
        except ImportError as error:
            raise InputError(f"the workers at {address} need robonav_adv: {error}") from None
        try:
            monitor.check_health()
            executor = client.get_executor(pure=False)
            submit = partial(executor.submit, _run_remote_job, token, inputs.code_digest)
            yield JobPool(submit, monitor.get_capacity, monitor.check_health)
        except KilledWorker:
            raise InputError(
                "a job killed every worker that ran it, possibly out of memory; "
                "completed jobs are cached"
            ) from None
        except (CancelledError, ClosedClientError, OSError, asyncio.TimeoutError):
            is_connected = False
            raise InputError(
                f"lost the scheduler at {address}; completed jobs are cached"
            ) from None
        finally:
            if is_connected and client.status == "running":
                with suppress(OSError):
                    client.unregister_worker_plugin(token)
