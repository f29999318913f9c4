import json

import pytest
from redis import ResponseError

from beatqueue.broker import delays, locks
from beatqueue.broker.address import Address
from beatqueue.broker.errors import BrokerError
from beatqueue.broker.fetching import Holder, Sources
from beatqueue.broker.keys import Lane
from beatqueue.broker.leases import Profile
from beatqueue.broker.options import Options
from beatqueue.broker.sending import Outgoing, send
from beatqueue.broker.server import Server
from beatqueue.broker.slots import Slot
from beatqueue.testing.waiting import wait_for

LANE = Lane("celery")


def outgoing(task_id, slot=None, **headers):
    message = {
        "body": task_id,
        "headers": {"id": task_id, **headers},
        "properties": {"correlation_id": task_id},
    }
    raw = json.dumps(message, separators=(",", ":")).encode()
    return Outgoing(LANE, raw, 0, task_id, slot, locks.lock_of(headers))


def unique(server, task_id, until="finished", **extra):
    """Return the id of the task that stands for it."""
    item = outgoing(task_id, beatqueue_unique={"key": "report", "until": until}, **extra)
    return send(server, [item]).get(task_id, task_id)


def fetch(server, started=False):
    holder = Holder(server, Profile(lease_seconds=600))
    (item,) = holder.fetch(Sources(server.keys, ["celery"]), 1, mark_count=int(started), mark="1").fetched
    return holder.leases, item.token


def test_a_lock_until_started_lapses_when_its_task_may_have_started(server):
    assert [unique(server, name, "started") for name in "ab"] == ["a", "a"]
    fetch(server, started=True)
    assert [unique(server, name, "started") for name in "cd"] == ["c", "c"]
    fetch(server)
    assert unique(server, "e", "started") == "c"


def test_a_lock_for_a_period_outlasts_its_task_and_then_lapses(server):
    unique(server, "a", 1)
    leases, token = fetch(server)
    leases.ack([token])
    assert unique(server, "b", 1) == "a"
    wait_for(lambda: unique(server, "c", 1) == "c")


def test_a_retry_inherits_the_lock_and_is_never_refused(server, valkey):
    unique(server, "a")
    leases, token = fetch(server, started=True)
    assert unique(server, "a", retries=1) == "a"
    locks.unlock(server, "report", "a")
    leases.ack([token])
    assert unique(server, "b") == "a"
    assert unique(server, "other", retries=1) == "other"
    assert valkey.client.llen("celery") == 2


@pytest.mark.parametrize("backlog", [0, 10, 3000])
def test_a_lock_lapses_when_an_outsider_takes_its_message(server, valkey, backlog):
    unique(server, "a")
    for _ in range(backlog // 10):
        valkey.client.lpush("celery", *["filler"] * 10)
    assert unique(server, "b") == "a"
    valkey.client.rpop("celery")
    wait_for(lambda: unique(server, "c") == "c")


def test_a_debounce_keeps_the_last_arguments_under_the_first_id(server):
    first, last = 'first "%1" é', "last.%d"
    for task_id in (first, "between", last):
        refused = send(server, [outgoing(task_id, beatqueue_debounce={"key": "index", "seconds": 600})])
    assert refused == {last: first}
    (waiting,) = delays.read_delayed(server, [LANE])
    message = json.loads(waiting.message)
    assert (message["body"], message["headers"]["id"], message["properties"]) == (
        last,
        first,
        {"correlation_id": first},
    )

    delays.hasten(server, LANE, [first])
    assert send(server, [outgoing("next", beatqueue_debounce={"key": "index", "seconds": 600})]) == {}


def test_a_duplicate_is_still_reported_when_the_reply_is_lost(server, proxy):
    unique(server, "a")
    far = Server(Address().updated_from_url(proxy.url), Options())
    proxy.lose_reply_to(b"echoed")
    assert (unique(far, "echoed"), proxy.replies_lost) == ("a", 1)
    far.close()


def test_a_slot_that_was_dropped_for_a_lock_stays_dropped_when_it_is_resent(server, valkey):
    assert unique(server, "first", slot=Slot("job", 10, 0)) == "first"
    assert unique(server, "second", slot=Slot("job", 20, 0)) == "first"
    valkey.client.delete("celery")
    assert unique(server, "first", slot=Slot("job", 10, 0)) == "first"
    assert unique(server, "second", slot=Slot("job", 20, 0)) == ""
    assert valkey.client.llen("celery") == 0


def test_a_slot_is_not_used_up_by_a_send_that_fails(server, valkey):
    valkey.client.set("celery", "not a list")
    with pytest.raises(BrokerError, match="WRONGTYPE"):
        send(server, [outgoing("a", Slot("job", 10, 0))])
    with pytest.raises(ResponseError):
        valkey.client.llen("celery")
    valkey.client.delete("celery")
    send(server, [outgoing("a", Slot("job", 10, 0))])
    assert valkey.client.llen("celery") == 1


def test_lapsed_locks_leave_nothing_behind(server, valkey):
    unique(server, "a")
    unique(server, "b")
    valkey.client.delete("celery")
    names = valkey.client.zrange(server.keys.lock_reviews, 0, -1)
    valkey.client.zadd(server.keys.lock_reviews, dict.fromkeys(names, 0))
    assert locks.review(server) == 2
    assert valkey.client.keys("*lock*") == []


@pytest.mark.parametrize(
    "header", [{}, "key", {"key": 1}, {"key": "k", "until": 0}, {"key": "k", "until": "x"}]
)
def test_a_malformed_header_is_refused(header):
    with pytest.raises(BrokerError, match="beatqueue_unique"):
        locks.lock_of({"beatqueue_unique": header})
