"""One measurement of one contender: a new Valkey, a new worker, and this process as the producer."""

import json
import os
import subprocess
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from beatqueue.testing.process import Process
from beatqueue.testing.valkey import Valkey
from beatqueue.testing.waiting import wait_for
from benchmarks.app import build_task
from benchmarks.contenders import CONTENDERS, OURS
from benchmarks.ledger import Ledger
from benchmarks.peers import PEERS

ROOT = Path(__file__).parent.parent
STALL_SECONDS = 120
LAST_ACK_SECONDS = 15
WARM_UP_TASKS = 4
# Every task's message has this header, and nothing else that is stored does.
TASK_HEADER = b'"argsrepr"'
# Each pool, with its concurrency.
POOLS = {"prefork": 2, "solo": 1, "threads": 4, "gevent": 100}


class Trial:
    def __init__(self, cleanup: ExitStack, contender: str, size: int, worker_options: Sequence[str]) -> None:
        self.cleanup = cleanup
        self.size = size
        self.contender = contender
        self.worker_options = worker_options
        self._directory = Path(cleanup.enter_context(TemporaryDirectory(prefix="beatqueue-benchmark-")))
        # Uncompressed, so that `_stores_tasks` can read what DUMP returns.
        self.valkey = cleanup.enter_context(Valkey(self._directory / "valkey", "--rdbcompression", "no"))
        self.ledger = Ledger.create(self._directory / "ledger", size)
        # A job may change these before it asks for a producer or a worker.
        self.settings: dict[str, Any] = {"broker_url": self.valkey.url, "task_ignore_result": True}
        self.queues = ["celery"]

    def producer(self, contender: str | None = None, checked: bool = False) -> Any:
        """Return the task to send, with its connection already open."""
        task = build_task(self.settings | CONTENDERS[contender or self.contender], self.ledger, checked)
        with task.app.producer_or_acquire() as producer:
            producer.connection.ensure_connection()
        return task

    def choose_our_pool(self) -> None:
        """Where beatqueue is the contender. The setting takes the place of prefork."""
        if self.contender == OURS:
            self.settings["worker_pool"] = "beatqueue:Pool"

    def start_worker(self, pool: str = "prefork", log_level: str = "WARNING") -> None:
        if not self._stores_tasks():
            raise LookupError("The tasks that were sent cannot be seen in Valkey, so they cannot be verified")
        if self.contender in PEERS:
            self._start([*PEERS[self.contender].command(), "work"], self._peer_environment())
            return
        command = [sys.executable, "-m", "celery", "-A", "benchmarks.worker_app", "worker"]
        command += ["-P", pool, "-c", str(POOLS[pool]), "-l", log_level, "-Q", ",".join(self.queues)]
        # Mingle only adds a second to the start.
        command += ["--without-mingle", *self.worker_options]
        environment = {
            "BENCHMARK_SETTINGS": json.dumps(self.settings | CONTENDERS[self.contender]),
            "BENCHMARK_LEDGER": str(self.ledger.path),
        }
        self._start(command, environment)

    def fill_peer(self, how: str) -> float:
        """Have a peer queue every task, by its command `send` or `bulk`. Return the seconds that it took."""
        command = [*PEERS[self.contender].command(), how]
        return float(subprocess.check_output(command, cwd=ROOT, env=os.environ | self._peer_environment()))

    def start_warm_worker(self, task: Any) -> range:
        """Start a worker, run the first tasks through it, and return the numbers of the rest."""
        for number in range(WARM_UP_TASKS):
            task.delay(number)
        self.start_worker()
        self.wait_until_left(self.size - WARM_UP_TASKS)
        return range(WARM_UP_TASKS, self.size)

    def wait_until_left(self, tasks: int) -> None:
        """Wait until at most this many tasks have yet to run, for as long as the worker makes progress."""
        while (left := self.ledger.waiting()) > tasks:
            if not self.worker.running:
                raise ChildProcessError(f"The worker ended early:\n{self.worker.output[-4000:]}")
            wait_for(
                lambda: self.ledger.waiting() < left or not self.worker.running,
                f"any of {left} tasks to run",
                STALL_SECONDS,
            )

    def verify(self) -> None:
        """Check that each task ran once, and that none is still stored, from where it could run again."""
        wait_for(lambda: not self._stores_tasks(), "finished tasks to leave Valkey", LAST_ACK_SECONDS)
        self.ledger.check_each_ran_once()

    def valkey_cpu_seconds(self) -> float:
        return self._server_figure("used_cpu_sys") + self._server_figure("used_cpu_user")

    def valkey_bytes(self) -> float:
        """Memory in use, less the buffers of clients and of the AOF."""
        buffers = self._server_figure("mem_clients_normal") + self._server_figure("mem_aof_buffer")
        return self._server_figure("used_memory") - buffers

    def _start(self, command: list[str], environment: dict[str, str]) -> None:
        self.worker = Process(command, self._directory / "worker.log", ROOT, environment)
        self.cleanup.callback(self.worker.kill)

    def _peer_environment(self) -> dict[str, str]:
        values = {"URL": self.valkey.url, "SIZE": self.size, "LEDGER": self.ledger.path}
        return {f"BENCHMARK_{name}": str(value) for name, value in values.items()}

    def _server_figure(self, name: str) -> float:
        figures: Any = self.valkey.client.info()
        return float(figures[name])

    def _stores_tasks(self) -> bool:
        """Look inside every value, which works whatever keys a contender uses."""
        client: Any = self.valkey.client
        mark = PEERS[self.contender].mark if self.contender in PEERS else TASK_HEADER
        return any(mark in (client.dump(key) or b"") for key in client.keys("*"))
