import json
from base64 import b64decode
from contextlib import ExitStack
from datetime import datetime
from functools import cache
from typing import NamedTuple

import pytest
from celery import Celery
from sqlalchemy import select

from beatqueue import Scheduler, Schedules
from beatqueue.schedule.clock import to_instant
from beatqueue.schedule.store import schema
from beatqueue.schedule.store.database import Database
from beatqueue.schedule.store.tables import metadata, runs, schedules
from beatqueue.schedule.store.url import database_url
from beatqueue.settings import Settings
from beatqueue.testing.waiting import wait_for
from tests.support.mariadb import shared_mariadb
from tests.support.pgbouncer import shared_pgbouncer
from tests.support.postgres import shared_postgres
from tests.tasks.isolation import own_apps

KINDS = ["sqlite", "postgres", "pgbouncer", "mariadb"]


@pytest.fixture(params=KINDS)
def any_url(request, tmp_path):
    """An empty database of each kind. The tests that use it, or `store`, are the conformance suite."""
    return empty_database(request.param, tmp_path)


@pytest.fixture(params=["sqlite", "postgres"])
def url(request, tmp_path):
    """For tests that are too slow to run on each kind."""
    return empty_database(request.param, tmp_path)


def empty_database(kind, directory):
    if kind == "sqlite":
        return f"sqlite:///{directory}/beatqueue.sqlite3"
    servers = {"postgres": shared_postgres, "pgbouncer": shared_pgbouncer, "mariadb": shared_mariadb}
    return servers[kind]().create_database()


class Store(Database):
    def __init__(self, url, directory):
        super().__init__(database_url(Settings(database_url=url), directory))

    def rows(self, query):
        with self.read() as connection:
            return connection.execute(query).all()

    def change(self, statement):
        with self.write() as connection:
            connection.execute(statement)

    def schedules(self):
        return {row.id: row for row in self.rows(select(schedules))}

    def runs(self, schedule_id):
        query = select(runs).join(schedules, schedules.c.key == runs.c.schedule_key)
        return self.rows(query.where(schedules.c.id == schedule_id).order_by(runs.c.slot))


@pytest.fixture
def open_store(tmp_path):
    """Opens a URL, or the default database of the test's directory."""
    opened = []

    def open_store(url=None):
        opened.append(Store(url, tmp_path))
        return opened[-1]

    yield open_store
    for store in opened:
        store.close()


@pytest.fixture(params=KINDS)
def store(request, open_store, tmp_path):
    """Empty tables in each kind of database. A server's are made once, which takes longer than most tests."""
    kind = request.param
    if kind in ("postgres", "pgbouncer"):
        shared_postgres()  # another test may have left it stopped
    store = open_store(empty_database(kind, tmp_path) if kind == "sqlite" else reused_database(kind))
    schema.migrate(store)
    with store.write() as connection:
        for table in metadata.sorted_tables:
            connection.execute(table.delete())
    return store


@cache
def reused_database(kind):
    return empty_database(kind, None)


class Sent(NamedTuple):
    task: str
    id: str
    slot: int
    headers: dict
    body: bytes


class Inbox:
    """What has reached the broker. No worker runs, so a slot sent twice is there twice."""

    def __init__(self, valkey):
        self._valkey = valkey

    def all(self, task=None, queue="celery"):
        messages = map(json.loads, reversed(self._valkey.client.lrange(queue, 0, -1)))
        found = [self._read(message["headers"], message["body"]) for message in messages]
        return [sent for sent in found if task in (None, sent.task)]

    def slots(self, task=None):
        return sorted(sent.slot for sent in self.all(task))

    def wait_for_more(self, count, task=None):
        wanted = len(self.all(task)) + count
        wait_for(lambda: len(self.all(task)) >= wanted, f"{wanted} messages")

    def _read(self, headers, body):
        slot = to_instant(datetime.fromisoformat(headers["beatqueue_scheduled_at"]))
        return Sent(headers["task"], headers["id"], slot, headers, b64decode(body))


@pytest.fixture
def inbox(valkey):
    return Inbox(valkey)


class Beats:
    """Schedulers in the test's own process, on a real broker and database, which tick when told to."""

    def __init__(self, directory, broker_url):
        self._directory = directory
        self._defaults = {"broker_url": broker_url, "broker_transport": "beatqueue:Transport"}
        self.all = []

    def add(self, entries, directory=None, **settings):
        app = Celery("shop", set_as_current=False)
        app.conf.update({**self._defaults, "result_expires": None, **settings}, beat_schedule=entries)
        filename = str((directory or self._directory) / "celerybeat-schedule")
        self.all.append(Scheduler(app, schedule_filename=filename))
        return self.all[-1]

    def remove(self, scheduler):
        self.all.remove(scheduler)
        scheduler.close()
        scheduler.app.close()

    def run_until(self, condition):
        def tick():
            for scheduler in self.all:
                scheduler.tick()
            return condition()

        return wait_for(tick, "the schedulers")


@pytest.fixture
def beats(tmp_path, valkey):
    beats = Beats(tmp_path, valkey.url)
    yield beats
    for scheduler in list(beats.all):
        beats.remove(scheduler)


@pytest.fixture
def open_schedules():
    with ExitStack() as opened:
        yield lambda app: opened.enter_context(Schedules(app))


@pytest.fixture
def isolated():
    """For a test that declares tasks or cron jobs in this process."""
    with own_apps():
        yield
