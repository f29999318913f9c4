"""Waiting on a condition instead of for a fixed time."""

import time
from collections.abc import Callable

DEFAULT_TIMEOUT_SECONDS = 45.0
CHECK_EVERY_SECONDS = 0.02


def wait_for[T](
    condition: Callable[[], T | None], what: str = "", timeout: float = DEFAULT_TIMEOUT_SECONDS
) -> T:
    """Return the first true value of `condition`, or raise `TimeoutError` naming `what`."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"Waited {timeout:g} s for {what or condition}")
        time.sleep(CHECK_EVERY_SECONDS)
    return value
