"""Shared memory in which a worker notes what it has really started and finished.

The server's marks err on the side of "may have started", since one write covers a batch. The
keeper reads the journal to correct them, also when the worker is stuck or has been killed.
"""

import mmap
import time
from enum import IntEnum

RING_ENTRIES = 65_536
_HEADER_BYTES = 16
JOURNAL_BYTES = _HEADER_BYTES + 8 * RING_ENTRIES


class Progress(IntEnum):
    WAITING = 0
    STARTED = 1
    DONE = 2
    # It waits outside of the worker's queue, or a later lease has taken its place in the ring.
    UNKNOWN = 3


class Journal:
    def __init__(self, descriptor: int) -> None:
        memory = memoryview(mmap.mmap(descriptor, JOURNAL_BYTES))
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
        self._header[0] = time.monotonic() if server_is_behind else 0

    @property
    def behind_since(self) -> float:
        """When the worker last acted, if the server's view has been out of date since. Else 0."""
        return self._header[0]

    def begin_shutdown(self) -> None:
        self._header[1] = 1

    @property
    def shutting_down(self) -> bool:
        return self._header[1] == 1
