"""How often and when each task ran, in memory that all processes share.

A record costs well under a microsecond and never touches Valkey, so it does not distort the figures.
"""

import mmap
import time
from pathlib import Path
from typing import Self

TIME_BYTES = 8
COUNT_BYTES = 1


class WrongRunsError(Exception):
    """A task was lost or repeated, so the trial's figures do not count."""


class Ledger:
    def __init__(self, path: Path) -> None:
        self.path = path
        with path.open("r+b") as file:
            memory = memoryview(mmap.mmap(file.fileno(), 0))
        size = len(memory) // (TIME_BYTES + COUNT_BYTES)
        self.times = memory[: size * TIME_BYTES].cast("d")
        self.runs = memory[size * TIME_BYTES :]

    @classmethod
    def create(cls, path: Path, size: int) -> Self:
        path.write_bytes(bytes(size * (TIME_BYTES + COUNT_BYTES)))
        return cls(path)

    def record(self, number: int) -> None:
        self.times[number] = time.time()
        self.runs[number] += 1

    def waiting(self) -> int:
        return self.runs.tobytes().count(0)

    def check_each_ran_once(self) -> None:
        missing = self.waiting()
        repeated = len(self.runs) - missing - self.runs.tobytes().count(1)
        if missing or repeated:
            raise WrongRunsError(f"Of {len(self.runs)} tasks, {missing} never ran and {repeated} ran again")
