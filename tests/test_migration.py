"""docs/migrating.md, step by step, with tasks in flight throughout."""

import shelve
from collections import Counter
from datetime import timedelta

import pytest

from beatqueue.testing.waiting import wait_for
from tests.support.cli import run, run_json

SHOP = """
import threading
from itertools import count

from celery import chord

app.conf.beat_schedule = {
    "tick": {"task": "beat", "schedule": 0.5, "args": ["ticks"]},
    "monthly": {"task": "beat", "schedule": 30 * 86400, "args": ["bills"]},
}

@app.task(name="beat")
def beat(name):
    record(name)

@app.task(name="early")
def early(*_, name, due=0):
    record("ran", name if time.time() >= due - 0.01 else f"{name} ahead of time")

@app.task(name="late", bind=True, acks_late=True)
def late(self, name, retry=False):
    if retry and not self.request.retries:
        raise self.retry(countdown=1)
    time.sleep(0.02)
    record("ran", name)

@app.task(name="nothing")
def nothing(): ...

SENDS = [
    lambda name: early.delay(name=name),
    lambda name: early.apply_async(kwargs={"name": name}, priority=6),
    lambda name: early.apply_async(kwargs={"name": name, "due": time.time() + 3}, countdown=3),
    lambda name: late.delay(name),
    lambda name: late.delay(name, retry=True),
    lambda name: (nothing.si() | late.si(name)).delay(),
    lambda name: chord([nothing.si(), nothing.si()])(early.s(name=name)),
]

if __name__ == "__main__":
    stopping = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stopping.set())
    for number in count():
        if stopping.wait(0.03):
            break
        SENDS[number % len(SENDS)](name := f"{os.getpid()}-{number}")
        record("sent", name)
"""
OURS = {"broker_transport": "beatqueue:Transport", "beat_scheduler": "beatqueue:Scheduler"}


@pytest.mark.slow
@pytest.mark.timeout(400)
def test_each_task_and_slot_runs_once_from_stock_to_beatqueue_and_back(project, valkey, monkeypatch):
    monkeypatch.chdir(project.directory)
    shop = project.define(SHOP, broker_transport=None, result_backend=valkey.url)

    def more(name, by):
        project.wait_for_records(name, len(project.records(name)) + by)

    def start_producer(settings=None):
        producer = project.start("shop", settings=settings)
        wait_for(lambda: f"{producer.pid}-20" in project.records("sent"), "the producer")
        return producer

    def start_beat(settings=None):
        beat = project.start("celery", "beat", "-l", "INFO", settings=settings)
        beat.wait_for_output("beat: Starting")
        more("ticks", by=3)
        return beat

    def replace(old, new):
        """The two overlap, as in a rolling deploy."""
        more("ran", by=30)
        assert old.stop() == 0
        return new

    worker, producer, beat = project.worker(pool="prefork"), start_producer(), start_beat()
    assert "Not switched yet" in run("doctor").stdout
    worker = replace(worker, project.worker(pool="prefork", settings=OURS))
    assert "beatqueue is active" in worker.output
    producer = replace(producer, start_producer(OURS))
    beat.stop()
    # As if its slot had fallen between the two schedulers.
    with shelve.open("celerybeat-schedule", writeback=True) as store:
        store["entries"]["monthly"].last_run_at -= timedelta(days=61)
    beat = start_beat(OURS)
    project.wait_for_records("bills")
    shop.early.apply_async(kwargs={"name": "tomorrow"}, countdown=86400)

    assert "still running" in run("schedules", "hand-back", "stock", exits=1).stderr
    beat.stop()
    run("schedules", "hand-back", "stock")
    beat = start_beat()
    producer = replace(producer, start_producer())
    worker = replace(worker, project.worker(pool="prefork"))
    assert run_json("rollback", "--dry-run")["delayed"] >= 1
    assert run_json("rollback", "--yes")["complete"]

    producer.stop()
    sent = project.records("sent")
    assert Counter(project.wait_for_records("ran", len(sent))) == Counter(sent)
    wait_for(lambda: any(b"tomorrow" in held for held in valkey.client.hvals("unacked")), "stock to hold it")
    assert len(project.records("bills")) == 1
    assert run_json("dead", "list") == []
