"""The workers, kept at strength as a supervisor would keep them."""

import json
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any

import psutil

from beatqueue.testing.process import Process
from chaos.app import READY_FILE_VARIABLE, SETTINGS_VARIABLE
from chaos.plan import QUEUES

POOL_PATH = "beatqueue:Pool"
CONCURRENCY = {"solo": 1, "threads": 4, "gevent": 8}
DEFAULT_CONCURRENCY = 2
# What a killed worker leaves is removed this much later, as its container would be.
REMAINS_LAST_SECONDS = 8
_KEEPER_MODULE = "beatqueue.broker.keeper"


class Worker:
    def __init__(self, name: str, pool: str, directory: Path, settings: dict[str, Any]) -> None:
        self.name, self.pool = name, pool
        # When it was told to end, if it was.
        self.doomed_at: float | None = None
        self.frozen = False
        command = [sys.executable, "-m", "celery", "-A", "chaos.app", "worker", "-n", f"{name}@chaos"]
        if pool == POOL_PATH:
            settings = settings | {"worker_pool": pool}
        else:
            command += ["-P", pool]
        command += ["-c", str(CONCURRENCY.get(pool, DEFAULT_CONCURRENCY)), "-Q", ",".join(QUEUES)]
        env = {SETTINGS_VARIABLE: json.dumps(settings), "C_FORCE_ROOT": "1", "PYTHONUNBUFFERED": "1"}
        self._ready_file = directory / f"{name}.ready"
        env[READY_FILE_VARIABLE] = str(self._ready_file)
        self.process = Process(command, directory / f"{name}.log", Path(__file__).parents[1], env)
        self.main = psutil.Process(self.process.pid)

    @property
    def is_fit(self) -> bool:
        return (
            self.doomed_at is None and not self.frozen and self._ready_file.exists() and self.process.running
        )

    def descendants(self, keeper: bool) -> list[psutil.Process]:
        """Its keeper, or else its pool's children."""
        found = []
        with suppress(psutil.Error):
            for child in self.main.children():
                with suppress(psutil.Error):
                    if (words := child.cmdline()) and (_KEEPER_MODULE in words) == keeper:
                        found.append(child)
        return found


class Fleet:
    def __init__(
        self, pools: Sequence[str], directory: Path, settings: dict[str, Any], patience: float
    ) -> None:
        # Workers that ended unasked, or did not end when asked.
        self.complaints: list[str] = []
        self._directory, self._settings, self._patience = directory, settings, patience
        self._numbers = count(1)
        self._remains: list[tuple[float, Worker]] = []
        self.workers = [self._hire(pool) for pool in pools]

    def supervise(self) -> None:
        now = time.monotonic()
        for index, worker in enumerate(self.workers):
            if worker.process.running:
                if worker.doomed_at is None or now < worker.doomed_at + self._patience:
                    continue
                self.complaints.append(f"{worker.name} did not end within {self._patience:g} s of TERM.")
                worker.process.kill()
            elif worker.doomed_at is None:
                self.complaints.append(f"{worker.name} ended unasked, with status {worker.process.wait()}.")
            self._remains.append((now + REMAINS_LAST_SECONDS, worker))
            self.workers[index] = self._hire(worker.pool)
        while self._remains and self._remains[0][0] < now:
            self._remains.pop(0)[1].process.kill()

    def close(self) -> None:
        for worker in (*self.workers, *(worker for _, worker in self._remains)):
            worker.process.kill()

    def _hire(self, pool: str) -> Worker:
        name = f"{next(self._numbers)}-{pool.rpartition(':')[2].lower()}"
        return Worker(name, pool, self._directory, self._settings)
