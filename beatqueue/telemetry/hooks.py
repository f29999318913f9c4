"""Where the rest of beatqueue reports what no Celery signal tells. It imports nothing, for the keeper."""

from collections.abc import Iterable, Sequence
from typing import Protocol


class Timetable(Protocol):
    def after(self, instant: int, /) -> int: ...


class Observer:
    """Does nothing, so it leaves a generator unread."""

    def task_died(self, queue: str, task: object, reason: str) -> None:
        pass

    def slots_sent(self, lags: Iterable[tuple[str, float]]) -> None:
        """Each slot's task, and its seconds of lateness."""

    def slots_missed(self, series: Sequence[tuple[str, Timetable, int, int]]) -> None:
        """Each unbroken series' task, trigger, first slot and last slot."""


# Replaced once there is an SDK.
observer = Observer()
