"""The app that the workers run. Its settings come from the environment."""

import json
import os
import time
from pathlib import Path
from typing import Any

from celery import Celery, signals

import beatqueue
from chaos.ledger import Event, record
from chaos.overlaps import timed
from chaos.plan import CONCURRENCY_LIMIT

SETTINGS_VARIABLE = "CHAOS_SETTINGS"
READY_FILE_VARIABLE = "CHAOS_READY_FILE"
RETRY_AFTER_SECONDS = 0.2
# The server's clock and Python's are one, but each rounds.
CLOCK_SLACK_SECONDS = 0.002

app = Celery("chaos", set_as_current=False)
app.conf.update(json.loads(os.environ.get(SETTINGS_VARIABLE, "{}")))


class PlannedFailure(Exception):
    pass


def work(task: Any, seconds: float = 0, retries: int = 0, fails: bool = False, due: float = 0) -> None:
    ledger, number, attempt = app.conf.chaos_ledger, int(task.request.id), task.request.retries
    record(ledger, number, attempt, Event.STARTED)
    if time.time() < due - CLOCK_SLACK_SECONDS:
        record(ledger, number, attempt, Event.AHEAD_OF_TIME)
    if seconds:
        time.sleep(seconds)
    if attempt < retries:
        raise task.retry(countdown=attempt * RETRY_AFTER_SECONDS, max_retries=retries)
    record(ledger, number, attempt, Event.RAISED if fails else Event.SUCCEEDED)
    if fails:
        raise PlannedFailure


def work_under_limit(
    task: Any, key: int, seconds: float = 0, retries: int = 0, fails: bool = False, due: float = 0
) -> None:
    with timed(app.conf.chaos_spans, int(task.request.id), key, task.request.hostname.partition("@")[0]):
        work(task, seconds, retries, fails, due)


def announce_ready(**_: Any) -> None:
    Path(os.environ[READY_FILE_VARIABLE]).touch()


signals.worker_ready.connect(announce_ready)
app.task(work, name="early", bind=True, shared=False, throws=(PlannedFailure,))
app.task(work, name="late", bind=True, shared=False, throws=(PlannedFailure,), acks_late=True)

_TYPED: dict[str, Any] = {"bind": True, "attempts": 1, "throws": (PlannedFailure,)}
_LIMITS = [{"concurrency": CONCURRENCY_LIMIT, "by": "key", "name": "chaos"}]
beatqueue.task(name="limited-early", acks_late=False, limits=_LIMITS, **_TYPED)(work_under_limit)
beatqueue.task(name="limited-late", acks_late=True, limits=_LIMITS, **_TYPED)(work_under_limit)
beatqueue.task(name="outboxed", acks_late=False, outbox=True, **_TYPED)(work)
