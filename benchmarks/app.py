"""The Celery app that every contender runs."""

import asyncio
import time
from typing import Any

from celery import Celery

import beatqueue
from benchmarks.ledger import Ledger

# With this in the settings, the task is an `async def`.
ASYNC_SETTING = "benchmark_async"


def build_task(settings: dict[str, Any], ledger: Ledger, checked: bool = False) -> Any:
    """Return the only task of a new app. If `checked`, a `@task` of a `beatqueue.Celery`."""

    def work(number: int, seconds: float = 0, payload: str = "") -> None:
        if seconds:
            time.sleep(seconds)
        ledger.record(number)

    async def wait(number: int, seconds: float) -> None:
        await asyncio.sleep(seconds)
        ledger.record(number)

    app = (beatqueue.Celery if checked else Celery)("benchmark")
    app.conf.update(settings)
    if settings.get(ASYNC_SETTING):
        return beatqueue.task(name="work")(wait)
    if checked:
        return beatqueue.task(name="work")(work)
    return app.task(work, name="work", shared=False, lazy=False)
