"""One trial's servers and processes."""

import json
import shutil
import sys
import tempfile
from base64 import b64decode
from contextlib import ExitStack
from importlib import import_module
from itertools import count
from pathlib import Path
from typing import Any

from celery import Celery

from beatqueue import Schedules
from beatqueue.testing.process import Process
from beatqueue.testing.valkey import Valkey

OURS = ("sqlite", "postgres")
PEERS = {
    "stock": "celery.beat:PersistentScheduler",
    "redbeat": "redbeat:RedBeatScheduler",
    "django": "django_celery_beat.schedulers:DatabaseScheduler",
}
QUEUE = "celery"
# It needs older releases of Django and cron-descriptor than the project is developed with.
_DJANGO_PYTHON = ["uv", "run", "--quiet", "--isolated", "--no-project", "--python", sys.executable]
_DJANGO_PYTHON += ["--with", "django-celery-beat", "--with", "celery[redis]", "python"]


class Bench:
    def __init__(self, cleanup: ExitStack, contender: str, size: int, patience: float) -> None:
        self.contender = contender
        self.size = size
        self.patience = patience
        self.due_at = 0.0
        self._cleanup = cleanup
        self._numbers = count()
        self.directory = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="beatqueue-")))
        self.valkey = cleanup.enter_context(Valkey(self.directory / "valkey"))
        shutil.copy(Path(__file__).with_name("app.py"), self.directory)
        self._python = _DJANGO_PYTHON if contender == "django" else [sys.executable]
        self.settings = {"broker_url": self.valkey.url, "result_expires": None, "timezone": "UTC"}
        if contender in PEERS:
            self.settings |= {"beat_scheduler": PEERS[contender], "redbeat_redis_url": self.valkey.url}
            self.run("-c", "import celery")
            return
        self.settings |= {"beat_scheduler": "beatqueue:Scheduler", "broker_transport": "beatqueue:Transport"}
        self.settings["beatqueue_database_url"] = self._database()
        self.app = cleanup.enter_context(Celery("benchmark", set_as_current=False))
        self.app.conf.update(self.settings)
        self.schedules = cleanup.enter_context(Schedules(self.app))

    def run(self, *arguments: str) -> None:
        if (process := self._start(*arguments)).wait(600):
            raise ChildProcessError(process.output)

    def celery(self, *arguments: str) -> Process:
        return self._start("-m", "celery", "-A", "app", *arguments)

    def _start(self, *arguments: str) -> Process:
        plan = {
            "contender": self.contender,
            "size": self.size,
            "due_at": self.due_at,
            "settings": self.settings,
        }
        log = self.directory / f"{next(self._numbers)}.log"
        env = {"BENCHMARK_PLAN": json.dumps(plan), "C_FORCE_ROOT": "1", "PYTHONUNBUFFERED": "1"}
        process = Process([*self._python, *arguments], log, self.directory, env)
        self._cleanup.callback(process.kill)
        return process

    def _database(self) -> str:
        if self.contender == "sqlite":
            return f"sqlite:///{self.directory}/beatqueue.sqlite3"
        server = import_module("tests.support.postgres").Postgres(durable=True)
        self._cleanup.callback(server.remove)
        server.start()
        return str(server.create_database())


def number_in(message: Any) -> int:
    return int(json.loads(b64decode(json.loads(message)["body"]))[0][0])
