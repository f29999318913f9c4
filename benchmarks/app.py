"""The Celery app that every contender runs."""

import time
from typing import Any

from celery import Celery

import beatqueue
from benchmarks.ledger import Ledger


def build_task(settings: dict[str, Any], ledger: Ledger, checked: bool = False) -> Any:
    """Return the only task of a new app. If `checked`, a `@task` of a `beatqueue.Celery`."""

    def work(number: int, seconds: float = 0, payload: str = "") -> None:
        if seconds:
            time.sleep(seconds)
        ledger.record(number)

    app = (beatqueue.Celery if checked else Celery)("benchmark")
    app.conf.update(settings)
    if checked:
        return beatqueue.task(name="work")(work)
    return app.task(work, name="work", shared=False, lazy=False)
