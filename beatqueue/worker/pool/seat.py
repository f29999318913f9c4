"""The memory that a child shares with its parent. It works even while a task holds the interpreter."""

import mmap
import time
from enum import IntEnum

from beatqueue.broker.journal import RING_ENTRIES, Journal

# In place of a serial: whatever is running. A task with no lease, such as a broadcast, has a lower one.
EVERYTHING = -1
# How long a task that is told to stop has to clean up.
UNWIND_SECONDS = 1.0

_FIELDS = 10
(
    _RUNNING,
    _ACTIVE_AT,
    _SOFT_AT,
    _HARD_AT,
    _HARD_SECONDS,
    _DOOMED,
    _WAS_CUT,
    _COROUTINES,
    _WANTS_SOLITUDE,
    _TURN,
) = range(_FIELDS)


class Turn(IntEnum):
    """Whether a child may start tasks, while one of them must run alone in the whole worker."""

    FREE = 0
    PAUSED = 1
    ALONE = 2


class Seat:
    def __init__(self, journal: Journal) -> None:
        self.journal = journal
        memory = memoryview(mmap.mmap(-1, 8 * (_FIELDS + RING_ENTRIES))).cast("d")
        self.status = memory[:_FIELDS]
        # By serial: when each task started, on the monotonic clock.
        self.starts = memory[_FIELDS:]

    # Written by the child.

    def begin(self, serial: int, now: float, soft: float | None, hard: float | None) -> None:
        """A task is about to take the child's main thread."""
        status = self.status
        self.starts[serial % RING_ENTRIES] = status[_ACTIVE_AT] = now
        status[_SOFT_AT] = now + soft if soft else 0
        status[_HARD_AT], status[_HARD_SECONDS] = (now + hard, hard) if hard else (0, 0)
        status[_RUNNING] = serial

    def end(self) -> None:
        self.status[_RUNNING] = 0

    def confirm_cut(self) -> None:
        self.status[_WAS_CUT] = 1

    @property
    def coroutines(self) -> int:
        return int(self.status[_COROUTINES])

    @coroutines.setter
    def coroutines(self, count: int) -> None:
        self.status[_COROUTINES] = count

    @property
    def wants_solitude(self) -> bool:
        return bool(self.status[_WANTS_SOLITUDE])

    @wants_solitude.setter
    def wants_solitude(self, wants: bool) -> None:
        self.status[_WANTS_SOLITUDE] = wants

    # Written by the parent.

    @property
    def turn(self) -> float:
        return self.status[_TURN]

    @turn.setter
    def turn(self, turn: Turn) -> None:
        self.status[_TURN] = turn

    def doom(self, serial: int) -> None:
        """A signal may arrive after its task has ended, so the child heeds one only for this task."""
        self.status[_DOOMED] = serial

    def clear(self) -> None:
        self.journal.clear()
        self.status[:] = memoryview(bytes(8 * _FIELDS)).cast("d")

    # Read by both.

    @property
    def running(self) -> int:
        return int(self.status[_RUNNING])

    @property
    def is_doomed(self) -> bool:
        return bool(self.running) and self.status[_DOOMED] in (self.running, EVERYTHING)

    @property
    def must_end_at_once(self) -> bool:
        return self.status[_DOOMED] == EVERYTHING

    @property
    def was_cut(self) -> bool:
        return bool(self.status[_WAS_CUT])

    @property
    def is_past_soft_limit(self) -> bool:
        return bool(self.running) and 0 < self.status[_SOFT_AT] <= time.monotonic()

    @property
    def is_past_hard_limit(self) -> bool:
        return bool(self.running) and 0 < self.status[_HARD_AT] <= time.monotonic()

    @property
    def time_limits(self) -> tuple[float, float]:
        """The soft and the hard one, of the running task."""
        soft = max(self.status[_SOFT_AT] - self.status[_ACTIVE_AT], 0)
        return round(soft, 6), self.status[_HARD_SECONDS]

    @property
    def running_since(self) -> float:
        return self.status[_ACTIVE_AT]

    def was_busy_since(self, moment: float) -> bool:
        return bool(self.running) or self.status[_ACTIVE_AT] > moment
