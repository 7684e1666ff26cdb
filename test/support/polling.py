"""Waiting for a condition that another process or thread makes true."""

import time


def wait_until(predicate, timeout=60, describe_state=str):
    """Return the first true value of `predicate()`, or fail after `timeout` seconds.

    The failure message ends with `describe_state()`.
    """
    deadline = time.monotonic() + timeout
    while not (value := predicate()):
        assert time.monotonic() < deadline, f"timed out after {timeout} s\n{describe_state()}"
        time.sleep(0.01)
    return value
