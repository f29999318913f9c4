"""What tasks really did, in a file that no fault of the broker can touch."""

import os
import struct
from collections import Counter
from enum import IntEnum
from functools import cache
from pathlib import Path

# Task number, attempt, event. One append of this size is atomic.
_ENTRY = struct.Struct("<IHH")


class Event(IntEnum):
    STARTED = 1
    SUCCEEDED = 2
    RAISED = 3
    AHEAD_OF_TIME = 4


def record(path: str, number: int, attempt: int, event: Event) -> None:
    os.write(_descriptor(path), _ENTRY.pack(number, attempt, event))


@cache
def _descriptor(path: str) -> int:
    return os.open(path, os.O_WRONLY | os.O_APPEND)


class Ledger:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.entries = 0
        self.started: set[int] = set()
        self.succeeded: set[int] = set()
        self.raised: set[int] = set()
        self.ahead_of_time: set[int] = set()
        # By task: the starts of an attempt that had started before.
        self.repeats: Counter[int] = Counter()
        self._started_retries: set[tuple[int, int]] = set()
        path.write_bytes(b"")

    def catch_up(self) -> None:
        with self.path.open("rb") as file:
            file.seek(self.entries * _ENTRY.size)
            data = file.read()
        ends = {
            Event.SUCCEEDED: self.succeeded,
            Event.RAISED: self.raised,
            Event.AHEAD_OF_TIME: self.ahead_of_time,
        }
        for number, attempt, event in _ENTRY.iter_unpack(data[: len(data) - len(data) % _ENTRY.size]):
            self.entries += 1
            if event != Event.STARTED:
                ends[event].add(number)
            elif (number, attempt) in self._started_retries if attempt else number in self.started:
                self.repeats[number] += 1
            elif attempt:
                self._started_retries.add((number, attempt))
            else:
                self.started.add(number)
