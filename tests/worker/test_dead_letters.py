import json

import pytest
from celery import chord
from celery.exceptions import ChordError, NotRegistered, WorkerLostError

from beatqueue.broker import dead_letters
from beatqueue.testing.waiting import wait_for
from tests.support.project import POOLS
from tests.worker.shop import SHOP

THREE_DELIVERIES = {"broker_transport_options": {"lease_seconds": 0.5, "max_deliveries": 3}}


def queued_message(project, valkey):
    project.shop.early.delay("model")
    return json.loads(valkey.client.rpop("celery"))


def edited(message, part, **changes):
    return json.dumps({**message, part: message[part] | changes})


@pytest.mark.parametrize("pool", POOLS)
def test_a_failed_task_is_kept_whole_with_its_error_and_worker(project, valkey, pool):
    shop = project.define(SHOP)
    failed = shop.fail.delay()
    sent = valkey.client.lindex("celery", 0)
    worker = project.worker(pool=pool)

    assert project.wait_for_dead() == {failed.id: "failed"}
    (letter,) = project.dead()
    assert (letter.cover.task, letter.cover.worker) == ("shop.fail", worker.name)
    assert letter.cover.error == "ValueError('no such card')"
    assert "in fail" in letter.cover.traceback
    assert dead_letters.read_message(project.server, letter.box, letter.id) == sent


@pytest.mark.parametrize("pool", ["beatqueue", "prefork", "solo"])
def test_malformed_messages_are_dead_as_invalid_and_the_next_task_runs(project, valkey, pool):
    shop = project.define(SHOP, result_backend=valkey.url)
    good = queued_message(project, valkey)
    malformed = [
        *(b"\xff\x00 not JSON", b"", b"{}", b"[]", b"null", b'{"properties": {}}', b"[" * 100_000),
        *(json.dumps(good | {"body": body}) for body in ("!!not base64", "bm90IEpTT04=", "WzFd", 7, None)),
        json.dumps(good | {"content-type": "application/x-python-serialize"}),
        json.dumps(good | {"headers": []}),
        *(edited(good, "headers", eta=eta) for eta in (123, "soon", [])),
        edited(good, "headers", expires="never"),
        edited(good, "headers", timelimit="ten"),
        edited(good, "headers", id=None),
        edited(good, "headers", task=["shop.early"]),
        edited(good, "headers", compression="application/x-unknown"),
    ]
    valkey.client.lpush("celery", *malformed)
    shop.early.delay("good")
    worker = project.worker(pool=pool)

    assert project.wait_for_records("finished") == ["good"]
    project.wait_for_dead(len(malformed))
    wait_for(lambda: not project.leased() and not valkey.client.keys("*notices*"))
    letters = project.dead()
    assert shop.app.AsyncResult(good["headers"]["id"]).state == "FAILURE"
    assert {letter.box.reason for letter in letters} == {"invalid"}
    kept = {dead_letters.read_message(project.server, letter.box, letter.id) for letter in letters}
    assert kept == {raw.encode() if isinstance(raw, str) else raw for raw in malformed}
    assert worker.stop() == 0


def test_a_task_that_always_kills_its_process_is_alone_in_being_dead(project, valkey):
    shop = project.define(SHOP, result_backend=valkey.url, **THREE_DELIVERIES)
    poison = shop.poison.delay("process")
    for number in range(10):
        shop.late.delay(number)
    project.worker(pool="prefork")

    assert project.wait_for_dead() == {poison.id: "too-many-deliveries"}
    assert len(project.records("poisoned")) == 3
    assert sorted(project.wait_for_records("finished", 10)) == list(range(10))
    wait_for(lambda: poison.state == "FAILURE")


@pytest.mark.parametrize("pool", ["beatqueue", "prefork", "solo", "threads"])
def test_a_task_that_always_kills_its_worker_is_alone_in_being_dead(project, pool):
    source = SHOP + "\n@app.task(acks_late=True)\ndef slow(n): time.sleep(0.3); record('finished', n)"
    shop = project.define(source, **THREE_DELIVERIES)
    shop.slow.delay(0)
    poison = shop.poison.delay("worker")
    for number in range(1, 5):
        shop.slow.delay(number)

    def settled():
        return project.dead() and set(project.records("finished")) == set(range(5))

    while not settled():
        worker = project.worker(pool=pool, wait=False)
        wait_for(lambda: not worker.running or settled())  # noqa: B023
    assert project.wait_for_dead() == {poison.id: "too-many-deliveries"}
    assert len(project.records("poisoned")) == 3


def test_a_chord_fails_visibly_when_a_member_is_lost(project, valkey):
    shop = project.define(SHOP, result_backend=valkey.url, **THREE_DELIVERIES)
    result = chord([shop.early.s("quick"), shop.early.s("lost", "never")], shop.collect.s()).delay()
    doomed = project.worker()
    project.wait_for_records("started", 2)
    doomed.kill()
    project.worker()

    with pytest.raises((ChordError, WorkerLostError), match="cut short"):
        result.get(timeout=30)
    assert project.records("collected") == []


def test_an_unknown_task_waits_for_newer_code(project):
    shop = project.define(SHOP)
    old = project.worker()
    shop.app.send_task("shop.novelty")
    old.wait_for_output("is not registered here")

    project.write(SHOP + "\n@app.task\ndef novelty(): record('novelty')")
    project.worker()
    project.wait_for_records("novelty")
    assert project.dead() == []


def test_an_unknown_task_is_dead_once_it_has_waited_long_enough(project, valkey):
    options = {"unknown_task_seconds": 1}
    shop = project.define(SHOP, result_backend=valkey.url, broker_transport_options=options)
    project.worker()
    result = shop.app.send_task("shop.novelty")

    assert project.wait_for_dead() == {result.id: "unknown-task"}
    with pytest.raises(NotRegistered):
        result.get(timeout=30)


@pytest.mark.parametrize("pool", ["beatqueue", "prefork", "solo"])
def test_a_reject_is_a_dead_letter_and_a_requeue_is_not_counted(project, valkey, pool):
    source = """
        from celery.exceptions import Reject

        @app.task(acks_late=True)
        def picky():
            record("tries")
            raise Reject("not for me", requeue=len((HERE / "tries.records").read_text().split()) < 6)
    """
    shop = project.define(source, result_backend=valkey.url, **THREE_DELIVERIES)
    result = shop.picky.delay()
    project.worker(pool=pool)

    assert project.wait_for_dead() == {result.id: "rejected"}
    assert len(project.records("tries")) == 6
    wait_for(lambda: result.state == "FAILURE")


@pytest.mark.parametrize("pool", ["beatqueue", "prefork", "gevent"])
def test_a_task_past_its_time_limit_is_dead_as_failed(project, pool):
    shop = project.define(SHOP)
    project.worker(pool=pool)
    results = [task.apply_async(("slow", "never"), time_limit=0.5) for task in (shop.early, shop.late)]

    assert project.wait_for_dead(2) == {result.id: "failed" for result in results}
    assert all("TimeLimitExceeded" in letter.cover.error for letter in project.dead())
    shop.early.delay("next")
    assert project.wait_for_records("finished") == ["next"]


def test_an_expired_task_takes_celerys_own_path(project, valkey):
    shop = project.define(SHOP, result_backend=valkey.url)
    project.worker()
    result = shop.late.apply_async(("stale",), countdown=0.5, expires=0.1)

    wait_for(lambda: result.state == "REVOKED" and not project.leased())
    assert project.records("started") == project.dead() == []
