import json
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest

from beatqueue.queues.errors import ResultBackendError
from beatqueue.queues.filters import DeadFilter
from beatqueue.testing.process import free_port
from beatqueue.testing.waiting import wait_for
from tests.support.queues import kill_next

SHOP = """
@app.task(bind=True, autoretry_for=(OSError,), max_retries=2, default_retry_delay=0)
def charge(self, amount=0):
    record("tried", self.request.retries)
    if not (HERE / "mended.gate").exists() or self.request.retries < 2:
        raise OSError("declined")
    return amount

@app.task
def note(*values):
    record("ran", values)

@app.task
def errback(request, error, traceback):
    record("errback")
"""


def ids(letters):
    return [letter.task_id for letter in letters]


def test_letters_are_listed_newest_first_and_filtered(project, open_queues):
    shop = project.define(SHOP)
    queues = open_queues(shop.app)
    times = []
    for name, task, queue, reason, error in [
        ("a", shop.charge, "billing", "failed", "OSError('Card 4411 Declined')"),
        ("b", shop.note, "celery", "worker-lost", "lost"),
        ("c", shop.charge, "celery", "failed", "OSError('Card 17 Declined')"),
        ("d", shop.charge, "billing", "failed", "KeyError('x')"),
    ]:
        task.apply_async(("secret",), task_id=name, queue=queue, argsrepr="(***)")
        kill_next(shop.app, queue, reason, error)
        times.append(queues.now())

    assert ids(queues.dead()) == list("dcba")
    assert ids(queues.dead(limit=2, offset=1)) == list("cb")
    for where, expected in [
        (DeadFilter(queue="billing"), "da"),
        (DeadFilter(reason=" Worker_Lost"), "b"),
        (DeadFilter(task="*.charge", queue="celery"), "c"),
        (DeadFilter(error="declined"), "ca"),
        (DeadFilter(since=times[0], until=times[2]), "cb"),
        (DeadFilter(ids=[" a", queues.dead()[0].id]), "da"),
        (DeadFilter(ids=[]), ""),
    ]:
        assert ids(queues.dead(where)) == list(expected)
        assert queues.count_dead(where) == len(expected)
    largest, *others = queues.dead_by_error()
    assert (largest.count, largest.queues, len(others)) == (2, ("billing", "celery"), 2)
    assert ids(queues.dead(DeadFilter(group=largest.key))) == list("ca")
    assert queues.count_dead(DeadFilter(group=largest.key)) == 2
    assert "secret" not in repr(queues.dead())
    assert queues.dead("a")[0].args == "(***)"

    assert queues.delete_dead(DeadFilter(queue="billing")) == 2
    assert ids(queues.dead()) == list("cb")
    with pytest.raises(TypeError):
        queues.delete_dead(None)


@pytest.mark.parametrize(
    "fields", [{"reason": "lost"}, {"error": " "}, {"since": datetime.fromisoformat("2030-01-01")}]
)
def test_a_filter_that_cannot_mean_anything_is_refused(fields):
    with pytest.raises(ValueError, match=next(iter(fields))):
        DeadFilter(**fields)


def test_a_replayed_task_is_pending_again_and_has_all_its_retries(project, valkey, open_queues):
    shop = project.define(SHOP, result_backend=valkey.url)
    queues = open_queues(shop.app)
    project.worker()
    task_id = shop.charge.delay(7).id
    wait_for(queues.dead)
    assert queues.find(task_id).result == "FAILURE"
    queues.pause("celery")
    project.open("mended")

    assert queues.replay(task_id) == 1

    result = shop.app.AsyncResult(task_id)
    assert result.state == "PENDING"
    queues.resume("celery")
    assert result.get(timeout=30) == 7
    assert project.records("tried") == [0, 1, 2, 0, 1, 2]
    assert queues.dead() == []


@pytest.mark.parametrize("protocol", [1, 2])
def test_a_replay_outranks_a_past_expiry_a_future_eta_and_a_waiting_notice(
    project, valkey, open_queues, protocol
):
    shop = project.define(SHOP, result_backend=valkey.url, task_protocol=protocol)
    queues = open_queues(shop.app)
    values = ([], 2**70, "é", 0.1)
    expires = datetime.now(UTC) + timedelta(milliseconds=20)
    shop.note.apply_async(values, expires=expires, countdown=500, link_error=shop.errback.s())
    kill_next(shop.app, reason="worker-lost", notify=True)
    wait_for(lambda: queues.now() > expires)

    assert queues.replay(DeadFilter()) == 1

    project.worker()
    assert project.wait_for_records("ran") == [list(values)]
    assert project.records("errback") == []


def test_a_replay_outranks_an_earlier_revoke_but_not_a_later_one(project, open_queues):
    shop = project.define(SHOP)
    queues = open_queues(shop.app)
    queues.pause("celery")
    project.worker()
    queues.resume("celery")
    for name in ("by-id", "by-stamp", "later"):
        charge = shop.charge.s().set(task_id=name)
        charge.stamp(customer=name)
        charge.delay()
    wait_for(lambda: queues.count_dead() == 3)
    assert shop.app.control.revoke("by-id", reply=True, limit=1, timeout=30)
    assert shop.app.control.broadcast(
        "revoke_by_stamped_headers", {"headers": {"customer": "by-stamp"}}, reply=True, limit=1, timeout=30
    )
    queues.pause("celery")

    assert queues.replay(DeadFilter()) == 3
    assert shop.app.control.revoke("later", reply=True, limit=1, timeout=30)
    queues.resume("celery")

    wait_for(lambda: queues.count_dead() == 2)
    assert sorted(ids(queues.dead())) == ["by-id", "by-stamp"]
    assert len(project.records("tried")) == 15


def test_two_replays_at_once_queue_each_letter_once_and_in_order(project, valkey, open_queues):
    shop = project.define(SHOP)
    sent = [shop.note.delay().id for _ in range(250)]
    kill_next(shop.app, count=250)
    queues, reports = open_queues(shop.app), []

    with ThreadPoolExecutor() as pool:
        other = pool.submit(open_queues(shop.app).replay, DeadFilter())
        replayed = queues.replay(DeadFilter(), lambda *report: reports.append(report)) + other.result()

    assert replayed == 250
    assert [json.loads(m)["headers"]["id"] for m in valkey.client.lrange("celery", 0, -1)][::-1] == sent
    assert reports == sorted(reports)


@pytest.mark.parametrize("junk", [b"\xff\x00", b"{}", b"[1]", b'{"properties":{},"headers":7}'])
def test_a_letter_that_is_no_message_can_be_shown_and_replayed(project, valkey, open_queues, junk):
    shop = project.define(SHOP)
    valkey.client.lpush("celery", junk)
    kill_next(shop.app, reason="invalid")
    queues = open_queues(shop.app)

    (letter,) = queues.dead()

    assert (letter.task_id, queues.raw_message(letter)) == (None, junk)
    assert queues.replay(letter.id) == queues.depth("celery").ready == 1


def test_a_letter_stays_if_its_stored_failure_cannot_be_cleared(project, open_queues):
    shop = project.define(SHOP, result_backend=f"redis://127.0.0.1:{free_port()}/0")
    shop.note.apply_async(ignore_result=True)
    kill_next(shop.app)
    queues = open_queues(shop.app)

    with pytest.raises(ResultBackendError):
        queues.replay(DeadFilter())

    assert queues.count_dead() == 1
