"""Celery's `rate_limit` is for a whole worker, so the children draw on the same buckets."""

import fcntl
import mmap
import tempfile
import time
from collections.abc import Iterable
from typing import Any

from celery.utils.time import rate
from kombu.utils.limits import TokenBucket


class Buckets:
    """Must be made before the children are forked."""

    def __init__(self, task_names: Iterable[str]) -> None:
        self._positions = {name: position for position, name in enumerate(task_names)}
        # By task: when it may next start, on the monotonic clock.
        self._next_starts = memoryview(mmap.mmap(-1, 8 * len(self._positions) + 8)).cast("d")
        # A lock on a file ends with the process that holds it.
        self._lock_file = tempfile.TemporaryFile()  # noqa: SIM115

    def bucket_for_task(self, task: Any) -> Any:
        if not (per_second := rate(getattr(task, "rate_limit", None))):
            return None
        if task.name not in self._positions:
            return TokenBucket(per_second)
        return _SharedBucket(per_second, self, task.name)

    def wait_of(self, name: str, interval: float, takes: bool) -> float:
        """The seconds until a task may start. With `takes`, a wait of none uses up that start."""
        position = self._positions[name]
        fcntl.lockf(self._lock_file, fcntl.LOCK_EX)
        try:
            now = time.monotonic()
            # The rate may have been raised since the last start.
            next_start = self._next_starts[position] = min(self._next_starts[position], now + interval)
            if takes and next_start <= now:
                self._next_starts[position] = now + interval
            return max(next_start - now, 0)
        finally:
            fcntl.lockf(self._lock_file, fcntl.LOCK_UN)


class _SharedBucket(TokenBucket):  # type: ignore[misc]
    def __init__(self, per_second: float, buckets: Buckets, name: str) -> None:
        super().__init__(per_second)
        self._buckets = buckets
        self._name = name

    def can_consume(self, tokens: int = 1) -> bool:
        return not self._buckets.wait_of(self._name, 1 / self.fill_rate, takes=True)

    def expected_time(self, tokens: int = 1) -> float:
        return self._buckets.wait_of(self._name, 1 / self.fill_rate, takes=False)
