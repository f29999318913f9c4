"""Saves and restores what beatqueue stores. `python -m tests.stored.formats NAME` makes a new fixture.

A fixture is never made again once its release is out: later code must go on opening it.
"""

import json
import socket
import sqlite3
import sys
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory

from beatqueue import Queues, Schedules
from beatqueue.testing.valkey import Valkey
from beatqueue.testing.waiting import wait_for
from tests.support.project import Project

ROOT = Path(__file__).parents[2]
FIXTURES = Path(__file__).parent / "fixtures"
DATABASE = "beatqueue.sqlite3"
FAR_AWAY = datetime(2090, 1, 1, tzinfo=UTC)

SHOP = """
from beatqueue import cron, task

app.conf.beatqueue_database_url = f"sqlite:///{HERE}/beatqueue.sqlite3"
app.conf.beat_scheduler = "beatqueue:Scheduler"
app.conf.broker_transport_options = {"lease_seconds": 1}

def work(name):
    record("started", name)
    if name.startswith("held"):
        hold("go")
    if name == "failed" and not (HERE / "go.gate").exists():
        raise ValueError("no such card")
    record("finished", name)

@app.task
def early(name):
    work(name)

@task(concurrency=1, unique=True)
def careful(name: str) -> None:
    work(name)

@cron("@yearly")
def report(ctx):
    ctx.log("counted", 3)
    return {"orders": 3}
"""

_READERS = {
    "string": lambda client, key: client.get(key),
    "list": lambda client, key: client.lrange(key, 0, -1),
    "set": lambda client, key: sorted(client.smembers(key)),
    "hash": lambda client, key: client.hgetall(key),
    "zset": lambda client, key: dict(client.zrange(key, 0, -1, withscores=True)),
    "stream": lambda client, key: client.xrange(key),
}
_WRITERS = {
    "string": lambda client, key, value: client.set(key, value),
    "list": lambda client, key, value: client.rpush(key, *value),
    "set": lambda client, key, value: client.sadd(key, *value),
    "hash": lambda client, key, value: client.hset(key, mapping=value),
    "zset": lambda client, key, value: client.zadd(key, value),
    "stream": lambda client, key, value: [client.xadd(key, fields, id=name) for name, fields in value],
}


def restore(fixture, valkey, directory):
    for key, (kind, value) in json.loads((fixture / "valkey.json").read_text()).items():
        _WRITERS[kind](valkey.client, key, value)
    with closing(sqlite3.connect(directory / DATABASE)) as database:
        database.executescript((fixture / "tables.sql").read_text())


def save(fixture, valkey, directory):
    with type(valkey.client).from_url(valkey.url, decode_responses=True) as client:
        kinds = {key: client.type(key) for key in sorted(client.keys("*"))}
        keys = {key: [kind, _READERS[kind](client, key)] for key, kind in kinds.items()}
    with closing(sqlite3.connect(directory / DATABASE)) as database:
        tables = "\n".join(database.iterdump())
    texts = {"valkey.json": json.dumps(keys, indent=1), "tables.sql": tables}
    fixture.mkdir(parents=True)
    for name, text in texts.items():
        for private, public in {
            f"@{socket.gethostname()}": "@host",
            str(directory): "",
            str(ROOT): "",
        }.items():
            text = text.replace(private, public)
        (fixture / name).write_text(text + "\n")


def leave_some_of_everything(project):
    shop = project.define(SHOP)
    beat, worker = project.start("celery", "beat"), project.worker(pool="threads", concurrency=3)
    with Queues(shop.app) as queues, closing(Schedules(shop.app)) as schedules:
        wait_for(lambda: schedules.health().schedulers and schedules.get("report"))
        schedules.trigger("report", wait=True, by="operator")
        schedules.pause("report", by="operator")
        schedules.upsert(
            "digest", shop.early, cron="0 8 1 1 *", timezone="Asia/Tokyo", args=["digest"], by="operator"
        )
        shop.early.apply_async(("failed",), task_id="failed")
        shop.early.apply_async(("held early",), task_id="held early")
        shop.careful.apply_async(("held late",), task_id="held late")
        project.wait_for_records("started", 3)
        shop.careful.apply_async(("limited",), task_id="limited")
        shop.early.apply_async(("delayed",), eta=FAR_AWAY, task_id="delayed")
        wait_for(lambda: queues.count_delayed() == 2 and queues.count_dead() == 1)
        beat.kill()
        worker.kill()
        shop.early.apply_async(("ready",), priority=6)
        shop.early.apply_async(("revoked",), task_id="revoked").revoke()
        queues.limit("celery", concurrency=5)
        queues.pause("celery")


if __name__ == "__main__":
    with TemporaryDirectory() as name, Valkey(Path(name) / "valkey") as server:
        with closing(Project(Path(name), server.url)) as made:
            leave_some_of_everything(made)
        save(FIXTURES / sys.argv[1], server, Path(name))
