"""The outbox's part in a run: an app's database, a sender that is replaced as it dies, and a scheduler."""

import json
import multiprocessing
import signal
import sqlite3
import sys
from contextlib import closing
from ctypes import c_long
from dataclasses import dataclass, field
from math import ceil
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any

from beatqueue.tasks.transactions.outbox_table import outbox
from beatqueue.testing.process import Process
from chaos.app import SETTINGS_VARIABLE
from chaos.outbox_sender import BUSY_SECONDS, Progress, send
from chaos.plan import Plan

# The sender keeps ahead of the other tasks, so that the run's end need not wait for the relay.
LEAD = 1.25
# Each sender is forked from a process that has these, and so starts at once.
_PRELOADED = [
    send.__module__,
    "beatqueue.worker.activation",
    "beatqueue.tasks.transactions.in_sqlalchemy",
    "sqlalchemy.dialects.sqlite",
]


@dataclass(frozen=True)
class Transactions:
    # Task numbers.
    committed: set[int] = field(default_factory=set)
    rolled_back: int = 0
    senders_killed: int = 0
    relayed: int = 0


class Outbox:
    def __init__(self, plan: Plan, directory: Path, settings: dict[str, Any]) -> None:
        self.complaints: list[str] = []
        self._plan, self._directory, self._path = plan, directory, directory / "app.sqlite3"
        self._settings = settings | {
            "beat_scheduler": "beatqueue:Scheduler",
            "beatqueue_database_url": f"sqlite:///{self._path}",
            "beatqueue_liveness_file": str(directory / "scheduler.alive"),
        }
        self._context = multiprocessing.get_context("forkserver")
        self._context.set_forkserver_preload(_PRELOADED)
        self._progress = Progress(*(self._context.RawValue(c_long) for _ in range(3)))
        self._senders_killed = 0
        self._sender: BaseProcess | None = None
        self._scheduler: Process | None = None

    def start(self) -> None:
        if not self._plan.transactions:
            return
        self._query("CREATE TABLE orders (number INTEGER PRIMARY KEY)")
        command = [sys.executable, "-m", "celery", "-A", "chaos.app", "beat", "-l", "info"]
        env = {SETTINGS_VARIABLE: json.dumps(self._settings), "PYTHONUNBUFFERED": "1"}
        self._scheduler = Process(command, self._directory / "scheduler.log", Path(__file__).parents[1], env)
        self._start_sender()

    def supervise(self, tasks_allowed: int) -> None:
        self._progress.allowed.value = ceil(LEAD * self._plan.transactions * tasks_allowed / self._plan.tasks)
        if self._scheduler and not self._scheduler.running:
            self.complaints.append(f"The scheduler ended unasked, with status {self._scheduler.wait()}.")
            self._scheduler = None
        if self._sender is None or (status := self._sender.exitcode) is None:
            return
        self._sender.close()
        self._sender = None
        if status == -signal.SIGKILL:
            self._senders_killed += 1
            self._start_sender()
        elif status:
            self.complaints.append(f"The outbox's sender ended unasked, with status {status}.")

    def is_ready(self) -> bool:
        """Whether the scheduler has made its table, if there is one to wait for."""
        return not self._scheduler or self._has_table()

    def is_empty(self) -> bool:
        return self._sender is None and not self._count_rows("message IS NOT NULL")

    def transactions(self) -> Transactions:
        if not self._plan.transactions:
            return Transactions()
        committed = set(self._query("SELECT number FROM orders"))
        relayed = self._count_rows("message IS NULL")
        return Transactions(committed, self._progress.rolled_back.value, self._senders_killed, relayed)

    def close(self) -> None:
        if self._scheduler:
            self._scheduler.kill()
        if self._sender:
            self._sender.kill()
            self._sender.join()

    def _start_sender(self) -> None:
        args = (self._plan, self._settings, self._progress, self._directory / "sender.log")
        sender = self._context.Process(target=send, args=args, daemon=True)
        sender.start()
        self._sender = sender

    def _has_table(self) -> bool:
        return outbox.name in self._query("SELECT name FROM sqlite_master")

    def _count_rows(self, condition: str) -> int:
        statement = f"SELECT count(*) FROM {outbox.name} WHERE {condition}"
        return int(self._query(statement)[0]) if self._has_table() else 0

    def _query(self, statement: str) -> list[Any]:
        with closing(sqlite3.connect(self._path, timeout=BUSY_SECONDS, autocommit=True)) as connection:
            return [value for (value,) in connection.execute(statement)]
