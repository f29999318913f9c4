"""The entries in django-celery-beat's tables. The package itself is not needed."""

import json
import sys
from collections.abc import Callable, Mapping
from datetime import UTC, datetime, timedelta
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

from pydantic import SecretStr

from beatqueue.schedule.importing.foreign import Entry, crontab_of, interval_from
from beatqueue.schedule.importing.handover import Handover
from beatqueue.schedule.store.database import read_foreign
from beatqueue.schedule.store.url import database_url
from beatqueue.settings import Settings

_SELECT = "SELECT * FROM django_celery_beat_{}"
_UPDATE = "UPDATE django_celery_beat_periodictask SET last_run_at = %s, enabled = %s WHERE name = %s"

type Row = Mapping[str, Any]


def read_django_beat(url: str | None) -> list[Entry]:
    """From the database at `url`, or else from the default one of the Django project that is loaded."""
    rows_of = _through_django if url is None else _through_url(url)
    timings = {
        kind: {row["id"]: row for row in rows_of(_SELECT.format(f"{kind}schedule"))}
        for kind in ("crontab", "interval", "clocked")
    }
    tasks = rows_of(_SELECT.format("periodictask"))
    return [Entry(task["name"], not task["enabled"], partial(_spec, task, timings)) for task in tasks]


def hand_back_to_django_beat(handover: Handover) -> None:
    db, changes = _django_db(), []
    for task in _through_django(_SELECT.format("periodictask")):
        last_run = _moment(task["last_run_at"])
        if update := handover.take(task["name"], last_run, bool(task["enabled"])):
            moment = update.last_run_at or last_run
            if moment and not import_module("django.conf").settings.USE_TZ:
                moment = moment.astimezone(UTC).replace(tzinfo=None)
            stored = db.connection.ops.adapt_datetimefield_value(moment)
            changes.append((stored, update.enabled, task["name"]))
    with import_module("django.db.transaction").atomic(), db.connection.cursor() as cursor:
        cursor.executemany(_UPDATE, changes)


def _spec(task: Row, timings: Mapping[str, Mapping[int, Row]]) -> dict[str, Any] | None:
    if task["one_off"] and (task["total_run_count"] or (task["last_run_at"] and not task["enabled"])):
        return None
    options = {name: task[name] for name in ("exchange", "routing_key", "priority", "queue")}
    options = {name: value for name, value in options.items() if value not in (None, "")}
    # Tasks and django-celery-results read the name from this header.
    options["headers"] = json.loads(task["headers"] or "{}") | {"periodic_task_name": task["name"]}
    if task["expire_seconds"]:
        options["expires"] = task["expire_seconds"]
    spec = {
        "task": task["task"],
        "args": json.loads(task["args"] or "[]"),
        "kwargs": json.loads(task["kwargs"] or "{}"),
        "options": options,
        "description": task["description"],
        "start": _moment(task["start_time"]),
        "end": _moment(task["expires"]),
        "limit": 1 if task["one_off"] else None,
        "last_run_at": _moment(task["last_run_at"]),
    }
    if row := timings["crontab"].get(task["crontab_id"]):
        return spec | {"cron": crontab_of(row), "timezone": row["timezone"]}
    if row := timings["interval"].get(task["interval_id"]):
        rhythm = interval_from(timedelta(**{row["period"]: row["every"]}), spec["last_run_at"])
        return spec | rhythm | {"start": max(filter(None, (spec["start"], rhythm["start"])), default=None)}
    if row := timings["clocked"].get(task["clocked_id"]):
        at = _moment(row["clocked_time"])
        # django-celery-beat disables one that has run, and forgets that it did.
        is_past = at is not None and at < datetime.now(UTC)
        return (
            None if is_past and not task["enabled"] else spec | {"at": at, "start": None, "last_run_at": None}
        )
    raise ValueError("a solar schedule is not data. Declare it in beat_schedule")


def _moment(value: datetime | str | None) -> datetime | None:
    """django-celery-beat takes a time without a zone for UTC, even if the project has turned USE_TZ off."""
    moment = datetime.fromisoformat(value) if isinstance(value, str) else value
    return moment if moment is None or moment.tzinfo else moment.replace(tzinfo=UTC)


def _through_url(text: str) -> Callable[[str], list[Row]]:
    url = database_url(Settings.model_construct(database_url=SecretStr(text)), setting="--url")
    if url.get_backend_name() == "sqlite" and not Path(str(url.database)).is_file():
        raise ValueError(f"There is no file {url.database}.")
    return partial(read_foreign, url)


def _django_db(advice: str = "") -> Any:
    conf = sys.modules.get("django.conf")
    if conf is None or not conf.settings.configured:
        raise ValueError(f"The app is not a Django project's.{advice}")
    return import_module("django.db")


def _through_django(query: str) -> list[Row]:
    with _django_db(" Name django-celery-beat's database with --url.").connection.cursor() as cursor:
        cursor.execute(query)
        names = [column[0] for column in cursor.description]
        return [dict(zip(names, row, strict=True)) for row in cursor.fetchall()]
