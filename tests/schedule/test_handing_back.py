"""Returning to stock beat, RedBeat and django-celery-beat, which must repeat no slot that we have sent."""

import json
import sqlite3
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest
from celery.beat import PersistentScheduler

from beatqueue import Scheduler
from beatqueue.testing.waiting import wait_for
from tests.schedule.test_switching import DJANGO_TABLES
from tests.support.cli import run, run_json, spawn

SHOP = """
from datetime import datetime
from celery.schedules import crontab

overdue = {"task": "work", "last_run_at": datetime.fromisoformat("2020-01-01T00:00Z")}
app.conf.beat_schedule = {
    "yearly": overdue | {"schedule": crontab(0, 3, day_of_month=1, month_of_year=1)},
    "paused": {"task": "work", "schedule": 1e9},
}
"""
DJANGO = """
import django
from django.conf import settings

database = {"ENGINE": "django.db.backends.sqlite3", "NAME": HERE / "django"}
settings.configure(DATABASES={"default": database}, USE_TZ=%s, TIME_ZONE="Asia/Tokyo")
django.setup()
"""


@pytest.fixture
def settings(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return {"timezone": "America/Los_Angeles", "beatqueue_database_url": f"sqlite:///{tmp_path}/ours"}


@pytest.fixture
def app(project, settings):
    return project.define(SHOP, **settings).app


@pytest.fixture
def slot(app, open_schedules):
    """Of the yearly entry, which a scheduler has sent before it stopped."""
    schedules, scheduler = open_schedules(app), Scheduler(app)
    scheduler.tick()
    schedules.upsert("once", "work", at=datetime.now(UTC))
    schedules.upsert("new", "work", every=timedelta(days=900))
    schedules.pause("paused")
    with closing(scheduler):
        wait_for(lambda: (scheduler.tick(), schedules.history("yearly") and schedules.history("once"))[1])
        assert "Stop them first" in run("schedules", "hand-back", "stock", exits=1).stderr
    return schedules.history("yearly")[0].scheduled_at


def warnings(results):
    return {result["id"]: result["warning"] for result in results if result["warning"]}


def test_stock_beat_finds_nothing_overdue(app, slot):
    def stock():
        return closing(PersistentScheduler(app, schedule_filename="kept"))

    assert "There is no file kept" in run("schedules", "hand-back", "stock", "-s", "kept", exits=1).stderr
    with stock() as before:
        assert before.schedule["yearly"].is_due().is_due
    results = run_json("schedules", "hand-back", "Stock", "-s", "kept")
    assert run_json("schedules", "hand-back", "stock", "-s", "kept") == results
    assert warnings(results) == {
        "new": "unknown to that scheduler",
        "paused": "paused, but stock beat will run it",
    }
    with stock() as after:
        entry = after.schedule["yearly"]
        assert (entry.last_run_at, entry.last_run_at.hour, entry.is_due().is_due) == (slot, 3, False)


def test_a_database_that_no_scheduler_has_used_is_refused(app):
    assert "the same beatqueue_database_url" in run("schedules", "hand-back", "stock", exits=1).stderr


def test_redbeat_gets_last_runs_and_pauses(slot, valkey):
    for name in ("yearly", "paused", "gone"):
        fields = {"definition": '{"task": "work", "enabled": true}', "meta": '{"total_run_count": 4}'}
        valkey.client.hset(f"redbeat:{name}", mapping=fields)
        valkey.client.zadd("redbeat::schedule", {f"redbeat:{name}": 1})
    assert set(warnings(run_json("schedules", "hand-back", "redbeat"))) == {"new", "gone"}
    meta = json.loads(valkey.client.hget("redbeat:yearly", "meta"))
    last_run = [meta["last_run_at"][part] for part in ("year", "hour", "timezone")]
    assert (last_run, meta["total_run_count"]) == ([slot.year, 3, "America/Los_Angeles"], 4)
    assert json.loads(valkey.client.hget("redbeat:paused", "definition")) == {
        "task": "work",
        "enabled": False,
    }


@pytest.mark.parametrize("use_tz", [True, False])
def test_django_celery_beat_gets_last_runs_and_pauses(project, settings, slot, use_tz):
    project.write(SHOP + DJANGO % use_tz, **settings)
    with closing(sqlite3.connect("django", autocommit=True)) as database:
        database.executescript(DJANGO_TABLES)
        for name in ("yearly", "paused", "once"):
            into = "django_celery_beat_periodictask (name, last_run_at)"
            database.execute(f"INSERT INTO {into} VALUES (?, '2020-01-01 00:00:00')", [name])
        spawn(
            project.directory,
            "-A",
            "shop",
            "schedules",
            "hand-back",
            "django-celery-beat",
            env={"TZ": "Asia/Tokyo"},
        )
        rows = database.execute("SELECT last_run_at, enabled FROM django_celery_beat_periodictask").fetchall()
    yearly, paused, once = rows
    assert yearly == (f"{slot:%F %T}", 1)
    assert (paused, once[1]) == (("2020-01-01 00:00:00", 0), 0)
