"""One app, and one tour of the features that every topology must pass."""

import threading
from contextlib import contextmanager

from beatqueue import Queues
from beatqueue.testing.waiting import wait_for

TASKS = """
from beatqueue import task

@app.task
def note(value): record("noted", value)

@app.task
def add(x, y): return x + y

@app.task
def long(gate):
    record("began", gate)
    hold(gate)
    record("ended", gate)

@app.task
def fail(): raise RuntimeError("no")

@task(unique=True)
def once(name: str) -> None: record("once", name)

@task(concurrency=1)
def alone(number: int) -> None:
    record("alone", "in")
    time.sleep(0.02)
    record("alone", "out")
"""
QUEUES = ("celery", "emails", "reports", "billing")


def define(project, url, beat=False, **options):
    schedule = {
        "tick": {"task": "shop.note", "schedule": 1, "args": ["tick"], "options": {"queue": "emails"}}
    }
    return project.define(
        TASKS,
        broker_url=url,
        broker_transport_options={"lease_seconds": 5, "publish_timeout": 10, **options},
        result_backend="rpc://",
        beat_scheduler="beatqueue:Scheduler",
        beat_schedule=schedule if beat else {},
    )


def start_worker(project, pool="threads", **options):
    return project.worker("-Q", ",".join(QUEUES), "-E", pool=pool, **options)


@contextmanager
def events_of(app):
    seen, is_listening = [], threading.Event()
    with app.connection() as connection:
        receiver = app.events.Receiver(connection, handlers={"*": seen.append})
        receiver.on_consume_ready = lambda *_, **__: is_listening.set()
        thread = threading.Thread(target=receiver.capture, daemon=True)
        thread.start()
        assert is_listening.wait(30)
        try:
            yield seen
        finally:
            receiver.should_stop = True
            thread.join(30)


def tour(project, worker, name):
    """`name` keeps one tour's records apart from another's."""
    shop, app = project.shop, project.shop.app

    def wait_for_notes(*values):
        wait_for(lambda: set(values) <= set(project.records("noted")), f"the notes {values}")

    with events_of(app) as events, Queues(app) as queues:
        for queue in QUEUES:
            shop.note.apply_async([f"{name} {queue}"], queue=queue, priority=len(queue))
        shop.note.apply_async([f"{name} later"], queue="reports", countdown=0.3)
        wait_for_notes(f"{name} later", *(f"{name} {queue}" for queue in QUEUES))
        assert shop.add.apply_async((2, 3), queue="billing").get(timeout=30) == 5
        assert app.control.ping([worker.name], timeout=30)

        queues.pause("emails")
        first, second = (shop.once.apply_async([name], queue="emails") for _ in range(2))
        revoked = shop.note.apply_async([f"{name} revoked"], queue="emails")
        revoked.revoke()
        assert first.id == second.id
        assert [sighting.state for sighting in queues.find(first.id).sightings] == ["ready"]
        queues.resume("emails")
        wait_for(lambda: name in project.records("once"), "the unique task")

        before = len(project.records("alone"))
        for number in range(4):
            shop.alone.apply_async([number], queue="reports")
        assert project.wait_for_records("alone", before + 8)[before:] == ["in", "out"] * 4

        failed = shop.fail.apply_async(queue="billing")
        wait_for(lambda: queues.dead(failed.id), "the dead letter")
        assert queues.delete_dead(failed.id) == 1

        tomorrow = shop.note.apply_async([f"{name} tomorrow"], queue="billing", countdown=86400)
        wait_for(lambda: queues.depth("billing").delayed == 1, "the delayed task")
        assert queues.run_now(tomorrow.id) == 1
        wait_for_notes(f"{name} tomorrow")
        wait_for(lambda: ("task-revoked", revoked.id) in [(it["type"], it.get("uuid")) for it in events])
    assert f"{name} revoked" not in project.records("noted")
    assert worker.running


def wait_for_ticks(project):
    before = project.records("noted").count("tick")
    wait_for(lambda: project.records("noted").count("tick") > before, "a scheduled task")
