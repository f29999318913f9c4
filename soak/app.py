"""The app of every process in a soak. Its settings come from the environment."""

import asyncio
import json
import os
import time
from typing import Any

from beatqueue import Celery, CronContext, cron, task
from chaos.ledger import Event, record
from soak import SETTINGS_VARIABLE

# Small, so that these stores fill early in the run and their bounds are seen to hold.
RESULTS_LAST_SECONDS = 30
KEPT_COMPLETED = 50

app = Celery("soak")
app.conf.update(
    result_expires=RESULTS_LAST_SECONDS,
    beat_schedule={f"every-{n}": {"task": "tick", "schedule": n} for n in (1, 2, 7)},
    **json.loads(os.environ.get(SETTINGS_VARIABLE, "{}")),
)


class PlannedFailure(Exception):
    pass


def finish(number: int) -> int:
    record(app.conf.soak_ledger, number, 0, Event.SUCCEEDED)
    return number


plain = app.task(finish, name="plain")
checked = task(name="checked", queue="checked", keep_completed=KEPT_COMPLETED)(finish)


@task(name="awaited")
async def awaited(number: int) -> int:
    await asyncio.sleep(0.01)
    return finish(number)


@task(name="retried", bind=True, backoff=0.5)
def retried(self: Any, number: int) -> int:
    if not self.request.retries:
        raise PlannedFailure
    return finish(number)


@task(name="failing", attempts=1, throws=(PlannedFailure,))
def failing(number: int) -> None:
    raise PlannedFailure(finish(number))


@task(name="limited", concurrency=1, rate="2/s", limit_by="tenant")
def limited(number: int, tenant: int) -> int:
    time.sleep(0.02)
    return finish(number)


@task(name="unique", unique=True)
def unique(key: int) -> None: ...


@task(name="debounced", debounce=1)
def debounced(key: int) -> None: ...


@task(name="tick")
def tick() -> None: ...


@task(name="gather")
def gather(results: list[None], number: int) -> int:
    return finish(number)


@cron("@every 2s")
def report(ctx: CronContext) -> dict[str, int]:
    ctx.log("reported", ctx.scheduled_at)
    return {"attempt": ctx.attempt}


@cron("@every 5s")
async def stumble() -> None:
    raise PlannedFailure


@cron("* * * * *")
def minutely() -> None: ...
