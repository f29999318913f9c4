import subprocess
import sys
from datetime import UTC, datetime, timedelta

import pytest

from beatqueue.broker.keys import Lane
from beatqueue.broker.locks import Lock
from beatqueue.broker.sending import Outgoing, send
from beatqueue.queues.filters import TaskFilter
from beatqueue.testing.waiting import wait_for
from tests.support.queues import server_of

SHOP = """
from celery.signals import task_revoked

@app.task
def note(value):
    record("ran", value)

@app.task
def other():
    pass

@task_revoked.connect
def on_revoked(request, **_):
    record("revoked", request.id)
"""
SEND_CHORD = """
from celery import chord
from shop import note
chord([note.s("d").set(countdown=5000, task_id="member")])(note.s().set(task_id="total"))
"""


def test_delayed_tasks_are_listed_soonest_first_and_filtered(project, open_queues, promoter):
    shop = project.define(SHOP)
    promoter(shop.app)
    shop.note.apply_async((1,), task_id="c", eta=datetime.max.replace(tzinfo=UTC))
    shop.note.apply_async((2,), task_id="a", countdown=1000, queue="mail")
    shop.other.apply_async(task_id="b", countdown=2000, priority=9)
    shop.other.apply_async(task_id="b", countdown=3000, priority=9)
    queues = open_queues(shop.app)
    soon = queues.now() + timedelta(seconds=1500)

    for where, expected in [
        (None, "abbc"),
        ("b", "bb"),
        (TaskFilter(queue="mail"), "a"),
        (TaskFilter(task="shop.note"), "ac"),
        (TaskFilter(until=soon), "a"),
        (TaskFilter(since=soon), "bbc"),
    ]:
        assert [task.task_id for task in queues.delayed(where)] == list(expected)
        assert queues.count_delayed(where) == len(expected)
    assert [task.task_id for task in queues.delayed(limit=1, offset=3)] == ["c"]
    assert queues.cancel("b") == 2


@pytest.mark.parametrize("transport", ["beatqueue:Transport", None])
def test_any_worker_runs_what_is_hastened_and_revokes_what_is_cancelled(
    project, valkey, open_queues, promoter, transport
):
    shop = project.define(SHOP, result_backend=valkey.url)
    promoter(shop.app)
    hastened, cancelled, _ = (shop.note.apply_async((name,), countdown=5000).id for name in "abc")
    # From another process: a chord's results stay subscribed for as long as their app lives.
    subprocess.run([sys.executable, "-B", "-c", SEND_CHORD], cwd=project.directory, check=True)
    queues = open_queues(shop.app)

    assert queues.cancel(TaskFilter(ids=[cancelled, "member"])) == 2
    assert queues.run_now(hastened) == 1
    assert queues.run_now(cancelled) == queues.cancel(hastened) == 0

    project.worker(settings={"broker_transport": transport})
    assert set(project.wait_for_records("revoked", 2)) == {cancelled, "member"}
    assert project.wait_for_records("ran") == ["a"]
    assert queues.find(cancelled).result == "REVOKED"
    assert queues.find(cancelled).revoked_at is not None
    assert wait_for(lambda: queues.find("total").result) == "FAILURE"
    assert queues.count_delayed() == 1


def test_many_tasks_due_at_one_moment_are_all_cancelled(project, open_queues, promoter):
    shop = project.define(SHOP)
    promoter(shop.app)
    eta = datetime.now(UTC) + timedelta(days=30)
    for number in range(350):
        shop.note.apply_async((number,), eta=eta)
    queues, reports = open_queues(shop.app), []

    assert queues.cancel(TaskFilter(), lambda *report: reports.append(report)) == 350

    assert reports[-1] == (350, 350)
    assert queues.count_delayed() == 0


@pytest.mark.parametrize(("change", "is_locked"), [("run_now", True), ("cancel", False)])
def test_a_unique_task_keeps_its_lock_when_hastened_and_loses_it_when_cancelled(
    project, valkey, open_queues, promoter, change, is_locked
):
    shop = project.define(SHOP)
    promoter(shop.app)
    shop.other.apply_async()
    message, lock = valkey.client.rpop("celery"), Lock("abc", "finished")
    server = server_of(shop.app)
    send(server, [Outgoing(Lane("celery"), message, 500, "first", lock=lock)])

    assert getattr(open_queues(shop.app), change)(TaskFilter()) == 1

    assert bool(send(server, [Outgoing(Lane("celery"), message, 0, "second", lock=lock)])) == is_locked
