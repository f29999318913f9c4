"""Taking over from stock beat, RedBeat and django-celery-beat."""

import json
import os
import sqlite3
import sys
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest
from celery import Celery
from celery.beat import PersistentScheduler

from beatqueue import Scheduler
from beatqueue.testing.waiting import wait_for
from tests.support.cli import run, run_json

NOW = datetime.now(UTC)
ENTRIES = {name: {"task": name, "schedule": timedelta(days=400)} for name in ("overdue", "recent", "new")}
# The columns of django-celery-beat 2.9 that are read.
DJANGO_TABLES = """
    CREATE TABLE django_celery_beat_crontabschedule
        (id, minute, hour, day_of_week, day_of_month, month_of_year, timezone);
    CREATE TABLE django_celery_beat_intervalschedule (id, every, period);
    CREATE TABLE django_celery_beat_clockedschedule (id, clocked_time);
    CREATE TABLE django_celery_beat_periodictask (
        name, task DEFAULT 'work', args DEFAULT '[]', kwargs DEFAULT '{}', queue, exchange, routing_key,
        headers DEFAULT '{}', priority, expires, expire_seconds, one_off DEFAULT 0, start_time,
        enabled DEFAULT 1, last_run_at, total_run_count DEFAULT 0, description DEFAULT '',
        crontab_id, interval_id, clocked_id, solar_id);
    INSERT INTO django_celery_beat_crontabschedule VALUES (1, '0', '22', 'sat', '1-7', '*', 'Europe/Paris');
    INSERT INTO django_celery_beat_intervalschedule VALUES (1, 2, 'days');
    INSERT INTO django_celery_beat_clockedschedule
        VALUES (1, '2020-01-01 00:00:00'), (2, '2040-01-01 09:00:00');
"""


@pytest.mark.parametrize(("age_days", "expected"), [(0, {"overdue"}), (2, set())])
def test_the_first_start_makes_up_what_a_recent_file_of_stock_beats_says_is_due(
    beats, inbox, tmp_path, age_days, expected
):
    with Celery("shop", set_as_current=False) as app:
        app.conf.beat_schedule = {name: ENTRIES[name] for name in ("overdue", "recent")}
        stock = PersistentScheduler(app, schedule_filename=str(tmp_path / "celerybeat-schedule"))
        stock.schedule["overdue"].last_run_at = NOW - timedelta(days=900)
        stock.close()
    for path in tmp_path.glob("celerybeat-schedule*"):
        os.utime(path, (written := (NOW - timedelta(days=age_days)).timestamp(), written))
    beats.add(ENTRIES | {"clock": {"task": "clock", "schedule": 0.05}})
    beats.run_until(lambda: len(inbox.all("clock")) > 2)
    assert {sent.task for sent in inbox.all()} - {"clock"} == expected


def test_a_broken_file_of_stock_beats_is_left_alone(beats, tmp_path, caplog):
    (file := tmp_path / "celerybeat-schedule").write_text("rubbish")
    beats.add(ENTRIES).tick()
    assert ("cannot be read" in caplog.text, file.read_text()) == (True, "rubbish")


@pytest.fixture
def schedules(project, open_schedules, tmp_path):
    source = 'app.conf.beat_schedule = {"static": {"task": "work", "schedule": 60}}'
    return open_schedules(project.define(source, beatqueue_database_url=f"sqlite:///{tmp_path}/ours").app)


def test_django_celery_beats_entries_come_with_their_pauses(schedules, tmp_path):
    tasks = {
        "saturday": {"crontab_id": 1, "args": "[1]", "queue": "mail", "expire_seconds": 60, "enabled": 0},
        "rhythm": {"interval_id": 1, "last_run_at": f"{NOW:%Y-%m-%d %H:%M:%S.%f}"},
        "static": {"interval_id": 1, "enabled": 0},
        "done": {"clocked_id": 1, "one_off": 1, "enabled": 0},
        "later": {"clocked_id": 2, "one_off": 1},
        "sun": {"solar_id": 1},
        "broken": {"interval_id": 1, "args": "['a']"},
        "celery.backend_cleanup": {"crontab_id": 1},
    }
    with closing(sqlite3.connect(tmp_path / "django", autocommit=True)) as database:
        database.executescript(DJANGO_TABLES)
        for name, row in tasks.items():
            into = f"django_celery_beat_periodictask (name, {', '.join(row)})"
            database.execute(f"INSERT INTO {into} VALUES (?{', ?' * len(row)})", [name, *row.values()])
    command = ("schedules", "import", "django-celery-beat", "--url", f"sqlite:///{tmp_path}/django")

    planned = run_json(*command, "--dry-run", exits=1)
    assert [one.id for one in schedules.all(state="idle")] == ["static"]
    assert run_json(*command, exits=1) == planned
    assert {one["id"]: one["action"] for one in planned} == {
        **dict.fromkeys(("saturday", "rhythm", "later"), "create"),
        "static": "in code",
        "done": "finished",
        "sun": "refused",
        "broken": "refused",
    }
    assert [one.id for one in schedules.all(state="paused")] == ["saturday", "static"]
    saturday = schedules.reset("saturday")
    assert (saturday.args, saturday.options["queue"], saturday.options["expires"]) == ([1], "mail", 60)
    assert {(slot.weekday(), slot.day < 8, slot.hour) for slot in schedules.preview("saturday")} == {
        (5, True, 22)
    }
    assert schedules["rhythm"].next_run_at == NOW + timedelta(days=2)
    assert schedules["later"].next_run_at == datetime(2040, 1, 1, 9, tzinfo=UTC)
    schedules.resume("static")
    assert "Created 0 schedules" in run(*command, exits=1).stderr
    assert schedules["static"].enabled


def test_redbeats_entries_come_with_their_pauses(schedules, valkey):
    cron = {"minute": "30", "hour": 2, "day_of_week": "*", "day_of_month": "*", "month_of_year": "*"}
    last_run = {"__type__": "datetime", "year": 2040, "month": 1, "day": 1, "timezone": "Asia/Tokyo"}
    entries = {
        "nightly": {"schedule": {"__type__": "crontab", **cron}, "enabled": False, "args": None},
        "hourly": {
            "schedule": {"__type__": "interval", "every": 3600.0, "relative": False},
            "kwargs": {"a": 1},
        },
    }
    for name, entry in entries.items():
        fields = {"definition": {"name": name, "task": "work", **entry}, "meta": {"last_run_at": last_run}}
        valkey.client.hset(
            f"redbeat:{name}", mapping={key: json.dumps(value) for key, value in fields.items()}
        )
        valkey.client.zadd("redbeat::schedule", {f"redbeat:{name}": 1, "redbeat:deleted": 1})
    run("schedules", "import", "redbeat")
    nightly, hourly = schedules["nightly"], schedules["hourly"]
    assert (nightly.schedule, nightly.state, hourly.kwargs) == ("30 2 * * *", "paused", {"a": 1})
    assert hourly.next_run_at == datetime(2039, 12, 31, 16, tzinfo=UTC)


def test_an_import_owes_the_slot_that_fell_since_the_old_scheduler_stopped(schedules, tmp_path):
    slot = (NOW - timedelta(minutes=5)).replace(second=0, microsecond=0)
    last_runs = {"owed": slot - timedelta(days=1), "sent": slot, "ancient": slot - timedelta(days=90)}
    with closing(sqlite3.connect(tmp_path / "django", autocommit=True)) as database:
        database.executescript(DJANGO_TABLES)
        daily = "INSERT INTO django_celery_beat_crontabschedule VALUES (2, ?, ?, '*', '*', '*', 'UTC')"
        database.execute(daily, [str(slot.minute), str(slot.hour)])
        into = "INSERT INTO django_celery_beat_periodictask (name, last_run_at, crontab_id, interval_id)"
        for name, at in last_runs.items():
            database.execute(f"{into} VALUES (?, ?, 2, NULL)", [name, f"{at:%F %T}"])
        database.execute(f"{into} VALUES ('interval', ?, NULL, 1)", [f"{slot - timedelta(days=2):%F %T}"])
    run("schedules", "import", "django-celery-beat", "--url", f"sqlite:///{tmp_path}/django")

    with closing(Scheduler(sys.modules["shop"].app)) as scheduler:
        wait_for(lambda: (scheduler.tick(), schedules.history("owed"))[1])
    sent = {name: [one.scheduled_at for one in schedules.history(name)] for name in (*last_runs, "interval")}
    assert sent == {"owed": [slot], "sent": [], "ancient": [slot], "interval": [slot]}
