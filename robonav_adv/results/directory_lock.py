"""Exclusive access to a run directory, through a lock that ends with its process."""

import threading
from pathlib import Path
from weakref import WeakValueDictionary

from filelock import BaseFileLock, FileLock, Timeout

from robonav_adv.errors import InputError

LOCK_FILE = ".lock"
LOCK_TIMEOUT = 0.2
"""Seconds. `validate_output_directory` in another process holds the lock briefly."""

_locks: WeakValueDictionary[tuple[Path, int], BaseFileLock] = WeakValueDictionary()


def acquire_lock(directory: Path) -> BaseFileLock:
    """Lock the existing `directory` until the returned lock is released or garbage-collected."""
    key = directory.resolve(), threading.get_ident()
    # A thread runs one command at a time, so its earlier lock belongs to a command that raised
    # an exception and is referenced only by the traceback.
    if (previous_lock := _locks.pop(key, None)) is not None:
        previous_lock.release()
    lock = FileLock(key[0] / LOCK_FILE, thread_local=False)
    try:
        lock.acquire(timeout=LOCK_TIMEOUT)
    except Timeout:
        message = f"{directory} is locked by a run in progress; wait for it, or set another `out`"
        raise InputError(message) from None
    _locks[key] = lock
    return lock
