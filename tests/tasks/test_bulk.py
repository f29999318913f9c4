"""`delay_many`, `adelay` and groups."""

import asyncio
import base64
import json
import signal
import time
import tracemalloc
from unittest import mock

import celery
import pytest
from celery.app.task import Context
from kombu.exceptions import OperationalError
from pydantic import SecretStr

from beatqueue import Celery, PayloadError, task
from beatqueue.broker import sending
from beatqueue.tasks.celery_internals import as_part_of
from beatqueue.transport import batch


@pytest.fixture(params=[Celery, celery.Celery], ids=["ours", "transport alone"])
def app(request, valkey):
    with request.param("shop", broker=valkey.url) as app:
        app.conf.update(broker_transport="beatqueue:Transport")
        app.conf.broker_transport_options = {"publish_timeout": 0.5}
        yield app


@pytest.fixture
def add(app):
    @task
    def add(a: int, b: int = 0) -> int:
        return a + b

    return add


@pytest.fixture
def round_trips(monkeypatch):
    monkeypatch.setattr(batch, "LINGER_SECONDS", 60)
    with mock.patch.object(sending, "send", wraps=sending.send) as send:
        yield send


def queued(valkey, field="id", queue="celery"):
    return [json.loads(raw)["headers"][field] for raw in reversed(valkey.client.lrange(queue, 0, -1))]


def ids(handles):
    return [handle.id for handle in handles]


def test_many_calls_are_checked_and_sent_in_order_in_few_round_trips(add, valkey, round_trips):
    handles = add.delay_many((str(number), 1) for number in range(2500))
    assert queued(valkey) == ids(handles)
    assert queued(valkey, "argsrepr") == [f"({number}, 1)" for number in range(2500)]
    assert (len(handles), handles[-1].id, ids(handles[:2])) == (2500, queued(valkey)[-1], queued(valkey)[:2])
    assert round_trips.call_count == 3
    assert len(add.delay_many([])) == 0


def test_a_bulk_message_is_the_one_that_apply_async_sends(add, valkey):
    options = {"queue": "email", "headers": {"tenant": "a"}, "time_limit": 5, "eta": "2030-01-01T00:00:00"}
    [handle] = add.delay_many([(1, 2)], **options)
    add.apply_async((1, 2), task_id=handle.id, **options)
    first, second = map(json.loads, valkey.client.lrange("email", 0, -1))
    for message in (first, second):
        del message["properties"]["delivery_tag"]
        message["body"] = json.loads(base64.b64decode(message["body"]))
    assert first == second


@pytest.mark.parametrize("bad", [("x",), 5, "12", None, {"a": 1}, ()])
def test_a_bad_call_ends_the_send_just_before_itself(add, valkey, bad):
    with pytest.raises(PayloadError, match="sent the first 3 calls") as raised:
        add.delay_many([(1,), (2,), [3], bad, (5,)])
    assert ids(raised.value.sent) == queued(valkey)
    assert (len(raised.value.sent), len(raised.value.in_doubt)) == (3, 0)


@pytest.mark.parametrize("fault", ["full", "frozen"])
def test_a_failure_says_what_was_sent_and_what_may_have_been(add, valkey, fault, round_trips):
    def calls():
        for number in range(5000):
            if number == 1500 and fault == "full":
                valkey.client.config_set("maxmemory", 1)
            elif number == 1500:
                valkey.process.signal(signal.SIGSTOP)
            yield (number,)

    with pytest.raises(OperationalError) as raised:
        add.delay_many(calls())
    valkey.process.signal(signal.SIGCONT)
    sent, in_doubt = ids(raised.value.sent), ids(raised.value.in_doubt)
    assert (len(sent), len(in_doubt)) == (1000, 1000 if fault == "frozen" else 0)
    assert queued(valkey) in (sent, sent + in_doubt)


def test_memory_does_not_grow_with_the_number_of_calls(add, round_trips):
    round_trips.side_effect = lambda *_: round_trips.reset_mock() or mock.DEFAULT

    def peak(count):
        tracemalloc.start()
        add.delay_many((number,) for number in range(count))
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most

    assert peak(2000) * 1.3 > peak(10_000)


def test_calls_from_a_slow_source_do_not_wait_for_a_full_batch(add, valkey):
    def calls():
        time.sleep(batch.LINGER_SECONDS)
        yield (1,)
        assert len(queued(valkey)) == 1

    add.delay_many(calls())


def test_secrets_and_base_classes_apply_to_each_call(app, valkey):
    class Tagging(celery.Task):
        def apply_async(self, *args, **options):
            return super().apply_async(*args, shadow="tagged", **options)

    @task
    def login(password: SecretStr): ...

    @task(base=Tagging)
    def tagged(number: int): ...

    handles = [*login.delay_many([("hunter2",)]), *tagged.delay_many([(1,), (2,)])]
    assert queued(valkey) == ids(handles)
    assert queued(valkey, "shadow") == [None, "tagged", "tagged"]
    assert "hunter2" not in queued(valkey, "argsrepr")[0]


def test_eager_calls_give_their_results(app, add):
    app.conf.task_always_eager = True
    assert [handle.get() for handle in add.delay_many([(1, 2), (3, 4)])] == [3, 7]
    assert asyncio.run(add.adelay(1, b=2)).get() == 3


def test_a_group_is_sent_in_batches_by_our_app(app, add, valkey, round_trips):
    result = celery.group(add.s(number) for number in range(1200)).delay()
    assert queued(valkey) == ids(result.results)
    assert round_trips.call_count == (3 if isinstance(app, Celery) else 0)


def test_a_slow_generators_members_are_sent_as_it_goes(add, valkey):
    def members():
        for number in range(6):
            time.sleep(batch.LINGER_SECONDS)
            seen.append(len(queued(valkey)))
            yield add.s(number)

    seen = []
    celery.group(members()).delay()
    # Celery reads two members ahead, and sometimes three.
    assert seen[2] == 1
    assert seen[-1] >= 3


def test_every_way_to_send_knows_the_task_that_is_running(add, valkey):
    add.delay(0)
    with as_part_of(add, Context(id="running", root_id="first", called_directly=False)):
        add.delay(1)
        add.delay_many([(2,)])
        asyncio.run(add.adelay(3))
    add.delay(4)
    assert queued(valkey, "parent_id") == [None, "running", "running", "running", None]
    assert queued(valkey, "root_id")[1:4] == ["first"] * 3


def test_adelay_checks_and_sends(add, valkey):
    async def send():
        with pytest.raises(PayloadError):
            await add.adelay("x")
        return await asyncio.gather(*(add.adelay(number) for number in range(100)))

    assert sorted(ids(asyncio.run(send()))) == sorted(queued(valkey))


def test_adelay_leaves_the_loop_free_while_the_server_is_frozen(app, add, valkey):
    app.conf.broker_pool_limit = 100

    async def send():
        valkey.process.signal(signal.SIGSTOP)
        started = time.monotonic()
        sends = asyncio.gather(*(add.adelay(number) for number in range(500)), return_exceptions=True)
        turns = 0
        while not sends.done():
            await asyncio.sleep(0.01)
            turns += 1
        return await sends, turns, time.monotonic() - started

    errors, turns, seconds = asyncio.run(send())
    assert all(isinstance(error, OperationalError) for error in errors)
    assert turns > 5
    # Sixteen rounds of threads would take 8 s.
    assert seconds < 7
