"""Filling the database and the broker."""

from itertools import batched
from typing import Any

from sqlalchemy import BigInteger, case, insert, literal, select, update

from beatqueue.queues.queues import Queues
from beatqueue.schedule.api.schedules import Schedules
from beatqueue.schedule.clock import DAY, SECOND, wall_time
from beatqueue.schedule.store import tables
from beatqueue.schedule.store.database import Database
from beatqueue.schedule.store.url import database_url
from beatqueue.settings import load_settings
from beatqueue.testing.waiting import wait_for

HISTORY = 25 * DAY
ONE_FAILS_IN = 100
ERRORS = ("Card declined", "No such address", "Mailbox full", "Rate limited", "Timed out")


def schedule_id(number: int) -> str:
    return f"tenant-{number:06}/reminder"


def fill_database(app: Any, schedules: int, runs: int) -> None:
    """Daily schedules, each with an equal share of the runs. One that is full is left as it is."""
    with Schedules(app) as store:
        if store.counts()["total"] >= schedules:
            return
        for numbers in batched(range(schedules), 10_000, strict=False):
            store.upsert_many(
                {
                    "id": schedule_id(n),
                    "task": "remind",
                    "cron": f"{n % 60} {n // 60 % 24} * * *",
                    "args": [n],
                }
                for n in numbers
            )
    settings = load_settings(app)
    database = Database(database_url(settings))
    _add_history(database, settings.namespace, max(runs // schedules, 1))
    database.close()


def fill_broker(app: Any, dead: int, delayed: int) -> None:
    """A worker must be running, to fail the tasks and to let delays wait on the server."""
    for number in range(dead):
        app.send_task("remind", (number, ERRORS[number % len(ERRORS)]))
    for number in range(delayed):
        app.send_task("remind", (number,), countdown=86_400 + number)
    with Queues(app) as queues:
        wait_for(lambda: queues.count_dead() >= dead and queues.count_delayed() >= delayed, timeout=600)


def _add_history(database: Database, namespace: str, each: int) -> None:
    """Written straight into the tables, as five million real runs would take hours."""
    job, now = tables.schedules.c, wall_time()
    is_ours = job.namespace == namespace
    for turn in range(each):
        slot = literal(now - HISTORY + turn * HISTORY // each, BigInteger)
        fails = (job.key % ONE_FAILS_IN + each - 1 - turn) % ONE_FAILS_IN == 0
        state, error = case((fails, "failed"), else_="succeeded"), case((fails, literal(ERRORS[0])))
        run = {
            **dict.fromkeys(("slot", "claimed_at", "sent_at", "started_at"), slot),
            "finished_at": slot + SECOND,
            "schedule_key": job.key,
            "namespace": job.namespace,
            "state": state,
            "reason": error,
            "worker": literal("worker@host"),
            "result": literal('{"sent": 1}'),
            "log": literal('["Reminding the tenant"]'),
        }
        rows = select(*(value.label(name) for name, value in run.items())).where(is_ours).order_by(job.key)
        with database.write() as connection:
            connection.execute(insert(tables.runs).from_select(list(run), rows))
    latest = {"latest_slot": slot, "latest_at": slot, "latest_state": state, "latest_error": error}
    latest |= {"failing_since": case((fails, slot)), "total_runs": literal(each)}
    with database.write() as connection:
        connection.execute(update(tables.schedules).where(is_ours).values(latest))
        if database.kind == "postgresql":
            connection.exec_driver_sql("ANALYZE beatqueue_schedules, beatqueue_runs")
