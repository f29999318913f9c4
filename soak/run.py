"""One soak, from starting the processes to accounting for the tasks."""

import json
import sys
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from random import Random
from typing import Any

import psutil

from beatqueue import Celery, Queues
from beatqueue.broker.dead_letters import Reason
from beatqueue.testing.process import Process
from beatqueue.testing.valkey import Valkey
from beatqueue.testing.waiting import wait_for
from chaos.ledger import Ledger
from soak import SETTINGS_VARIABLE
from soak.sampling import Sample, children_of, sample_database, sample_processes, sample_valkey

SAMPLES = 120
SAMPLES_PER_FAULT = 4
POOLS = {"prefork": "prefork", "pool": "beatqueue:Pool"}
START_SECONDS = 180
DRAIN_SECONDS = 60


@dataclass
class Record:
    seconds: float
    samples: list[Sample] = field(default_factory=list)
    counts: Counter[str] = field(default_factory=Counter)
    complaints: list[str] = field(default_factory=list)


class Soak:
    def __init__(self, directory: Path, seconds: float, rate: float, seed: int) -> None:
        self._directory, self._chance = directory, Random(seed)
        self._record = Record(seconds)
        self._valkey = Valkey(directory / "valkey")
        self._database = directory / "schedules.sqlite3"
        self._ledger = Ledger(directory / "ledger")
        self._processes: dict[str, Process] = {}
        self._settings = {
            "broker_url": self._valkey.url,
            "result_backend": self._valkey.url,
            "beatqueue_database_url": f"sqlite:///{self._database}",
            "soak_ledger": str(self._ledger.path),
            "soak_rate": rate,
            "soak_seed": seed,
        }

    def execute(self, sampled: Callable[[Record], None]) -> Record:
        with self._valkey, ExitStack() as self._cleanup:
            self._start_all()
            started = time.monotonic()
            for index in range(1, SAMPLES + 1):
                time.sleep(max(0, started + index * self._record.seconds / SAMPLES - time.monotonic()))
                if ended := [name for name, process in self._processes.items() if not process.running]:
                    self._record.complaints += [f"The {name} process ended unasked." for name in ended]
                    return self._record
                self._sample()
                sampled(self._record)
                if index % SAMPLES_PER_FAULT == 0 and index < SAMPLES:
                    self._strike()
            self._account()
        return self._record

    def _start_all(self) -> None:
        celery = ["celery", "-A", "soak.app"]
        for name, pool in POOLS.items():
            self._start(name, [*celery, "worker", "-c", "2", "-n", f"{name}@soak"], worker_pool=pool)
        for name in ("scheduler-1", "scheduler-2"):
            self._start(name, [*celery, "beat", "-s", str(self._directory / name)])
        with Celery("soak", set_as_current=False, changes=self._settings) as app:
            wait_for(lambda: len(app.control.ping()) == len(POOLS), "the workers", START_SECONDS)
        self._start("sender", ["soak.load"])

    def _start(self, name: str, words: list[str], **settings: Any) -> None:
        env = {SETTINGS_VARIABLE: json.dumps(self._settings | settings), "C_FORCE_ROOT": "1"}
        command = [sys.executable, "-m", *words]
        process = Process(command, self._directory / f"{name}.log", Path(__file__).parents[1], env)
        self._processes[name] = process
        self._cleanup.callback(process.kill)

    def _sample(self) -> None:
        mains = {name: psutil.Process(process.pid) for name, process in self._processes.items()}
        self._record.samples.append(
            sample_processes(mains) | sample_valkey(self._valkey.client) | sample_database(self._database)
        )

    def _strike(self) -> None:
        if (victim := self._chance.choice([*POOLS, None])) is None:
            for kind in ("normal", "pubsub"):
                self._valkey.client.client_kill_filter(_type=kind, skipme=True)
            self._record.counts["times that all connections were dropped"] += 1
        elif spare := children_of(psutil.Process(self._processes[victim].pid))[1][1:]:
            spare[-1].kill()
            self._record.counts["children killed"] += 1

    def _account(self) -> None:
        self._processes["sender"].stop()
        ledger = self._ledger
        with Celery("soak", set_as_current=False, changes=self._settings) as app, Queues(app) as queues:

            def missing() -> set[int]:
                ledger.catch_up()
                lost = {letter.task_id for letter in queues.dead() if letter.reason == Reason.WORKER_LOST}
                return {number for number in ledger.started - ledger.succeeded if str(number) not in lost}

            with suppress(TimeoutError):
                wait_for(lambda: not missing(), timeout=DRAIN_SECONDS)
            if numbers := sorted(missing()):
                self._record.complaints.append(f"{len(numbers):,} tasks never ran, such as {numbers[:10]}.")
        self._record.counts["numbered tasks sent"] = len(ledger.started)
        self._record.counts["of them ran"] = len(ledger.started & ledger.succeeded)
