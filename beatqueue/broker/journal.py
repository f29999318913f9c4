"""Shared memory in which a worker notes what it has really started and finished.

The server's marks err on the side of "may have started", since one write covers a batch. The
keeper reads the journal to correct them, also when the worker is stuck or has been killed.
"""

import mmap
import os
import time
from enum import IntEnum

RING_ENTRIES = 65_536
# One file holds the keeper's brief, then the worker's journal, then one for each child of `beatqueue:Pool`.
BRIEF_BYTES = 1024 * 1024
# Far more than a header needs, so that each journal starts on a page.
_HEADER_BYTES = 65_536
_JOURNAL_BYTES = _HEADER_BYTES + 8 * RING_ENTRIES
_BEHIND_SINCE, _SHUTTING_DOWN, _HOLDER, _SEATS = range(4)


class Progress(IntEnum):
    WAITING = 0
    STARTED = 1
    DONE = 2
    # It waits outside of the worker's queue, or a later lease has taken its place in the ring.
    UNKNOWN = 3


class Journal:
    def __init__(self, descriptor: int, seat: int = 0) -> None:
        offset = BRIEF_BYTES + seat * _JOURNAL_BYTES
        if os.fstat(descriptor).st_size < offset + _JOURNAL_BYTES:
            os.ftruncate(descriptor, offset + _JOURNAL_BYTES)
        self._memory = memory = memoryview(mmap.mmap(descriptor, _JOURNAL_BYTES, offset=offset))
        self._header = memory[:_HEADER_BYTES].cast("d")
        self._ring = memory[_HEADER_BYTES:].cast("q")

    def note(self, serial: int, progress: Progress) -> None:
        index = serial % RING_ENTRIES
        if self._ring[index] >> 2 <= serial:
            self._ring[index] = serial << 2 | progress

    def progress(self, serial: int) -> Progress:
        entry = self._ring[serial % RING_ENTRIES]
        if entry >> 2 == serial:
            return Progress(entry & 3)
        return Progress.WAITING if entry >> 2 < serial else Progress.UNKNOWN

    def has_started(self, serial: int) -> bool:
        return self.progress(serial) in (Progress.STARTED, Progress.DONE)

    def touch(self, server_is_behind: bool) -> None:
        self._header[_BEHIND_SINCE] = time.monotonic() if server_is_behind else 0

    @property
    def behind_since(self) -> float:
        """When the worker last acted, if the server's view has been out of date since. Else 0."""
        return self._header[_BEHIND_SINCE]

    def begin_shutdown(self) -> None:
        self._header[_SHUTTING_DOWN] = 1

    @property
    def shutting_down(self) -> bool:
        return self._header[_SHUTTING_DOWN] == 1

    @property
    def holder(self) -> str | None:
        """The holder that writes this journal, if it is a child's."""
        return f"{int(number):012x}" if (number := self._header[_HOLDER]) else None

    @holder.setter
    def holder(self, name: str) -> None:
        self._header[_HOLDER] = int(name, 16)

    @property
    def seats(self) -> int:
        """In the worker's own journal: how many more there are."""
        return int(self._header[_SEATS])

    @seats.setter
    def seats(self, count: int) -> None:
        self._header[_SEATS] = count

    def clear(self) -> None:
        """Only once its holder has no lease left."""
        self._memory[:] = bytes(_JOURNAL_BYTES)
