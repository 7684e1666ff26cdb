"""SIGINT and SIGTERM handling that does not interrupt file writes or cleanup."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

SIGNALS = (signal.SIGINT, signal.SIGTERM)
CLEANUP_TIMEOUT = 10


def install_interrupt_handlers() -> None:
    """Make `SIGNALS` raise `KeyboardInterrupt`, at most once per `CLEANUP_TIMEOUT` seconds."""
    cleanup_deadline = 0.0

    def raise_interrupt(*_: object) -> None:
        nonlocal cleanup_deadline
        if time.monotonic() >= cleanup_deadline:
            cleanup_deadline = time.monotonic() + CLEANUP_TIMEOUT
            raise KeyboardInterrupt

    for number in SIGNALS:
        signal.signal(number, raise_interrupt)


@contextmanager
def defer_signals() -> Iterator[list[int]]:
    """Yield a list that collects received `SIGNALS`. On exit, raise the first one left in it."""
    received: list[int] = []
    # Only the main thread receives signals and may set handlers.
    numbers = SIGNALS if threading.current_thread() is threading.main_thread() else ()
    handlers = [signal.signal(n, lambda number, _: received.append(number)) for n in numbers]
    try:
        yield received
    finally:
        for number, handler in zip(numbers, handlers, strict=True):
            signal.signal(number, handler)
    if received:
        signal.raise_signal(received[0])
