import signal
import time
from datetime import timedelta

import pytest
from kombu.exceptions import OperationalError

from beatqueue.broker.errors import ConfigurationError
from beatqueue.queues.errors import NotSwitched, UnknownQueue
from beatqueue.queues.records import Depth, Worker
from beatqueue.testing.waiting import wait_for
from tests.support.queues import hold, kill_next

SHOP = """
@app.task
def note(number):
    record("ran", number)
"""


@pytest.mark.parametrize(
    "options", [{}, {"global_keyprefix": "a[1]*:", "sep": ":", "priority_steps": [*range(10)]}]
)
def test_every_state_of_a_queue_is_counted(project, open_queues, promoter, options):
    shop = project.define(SHOP, broker_transport_options=options)
    promoter(shop.app)
    before = time.time()
    for number in range(12):
        shop.note.apply_async(("x" * 5000,), queue="mail", priority=number % 10)
    for _ in range(4):
        shop.note.apply_async((0,), queue="mail", countdown=500)
    kill_next(shop.app, "mail")
    hold(shop.app, "mail", count=5, started=2)

    default, mail = open_queues(shop.app).depths()

    assert default == Depth("celery", 0, 0, 0, 0, 0, 0, 0, None, 0, False)
    assert mail == Depth("mail", 6, 4, 2, 3, 0, 1, 0, mail.oldest_age, 1, False)
    assert open_queues(shop.app).workers() == [Worker("holder@test", ("mail",), running=2, prefetched=3)]
    assert timedelta() < mail.oldest_age < timedelta(seconds=time.time() - before + 0.01)


def test_what_a_lost_worker_held_is_orphaned(project, open_queues):
    shop = project.define(SHOP)
    shop.note.delay(1)
    hold(shop.app, started=1, lease_seconds=0.05)
    queues = open_queues(shop.app)

    wait_for(lambda: queues.depth("celery").orphaned == 1)

    assert (queues.depth("celery").running, queues.depth("celery").consumers) == (0, 0)


def test_the_oldest_task_is_seen_behind_those_that_fell_due(project, open_queues, promoter):
    shop = project.define(SHOP)
    promoter(shop.app)
    queues = open_queues(shop.app)
    shop.note.delay(0)
    sent = queues.now()
    for _ in range(3):
        shop.note.apply_async((1,), countdown=0.2)
    wait_for(lambda: queues.depth("celery").ready == 4)

    assert queues.now() - sent <= queues.depth("celery").oldest_age


def test_an_app_that_has_not_switched_shows_stocks_queues_and_what_its_workers_hold(project, open_queues):
    shop = project.define(SHOP, broker_transport=None)
    worker = project.worker("-E")
    waiting = shop.note.apply_async((1,), countdown=500)
    ready = shop.note.apply_async((2,), queue="reports", priority=6)
    assert shop.app.control.ping(limit=1, timeout=30) == [{worker.name: {"ok": "pong"}}]
    queues = open_queues(shop.app)
    wait_for(lambda: queues.depth("celery").prefetched)

    assert [(d.queue, d.ready, d.prefetched) for d in queues.depths()] == [
        ("celery", 0, 1),
        ("reports", 1, 0),
    ]
    assert [(s.state, s.queue) for s in queues.find(waiting.id).sightings] == [("held-by-stock", "celery")]
    assert [(s.state, s.queue) for s in queues.find(ready.id).sightings] == [("ready", "reports")]
    with pytest.raises(NotSwitched, match="stock workers would take no notice"):
        queues.pause("celery")
    assert queues.purge("reports") == 1


def test_a_paused_queue_keeps_its_tasks_until_it_is_resumed(project, open_queues):
    shop = project.define(SHOP)
    queues = open_queues(shop.app)
    queues.pause("celery")
    shop.note.delay("paused")
    shop.note.apply_async(("other",), queue="other")
    project.worker("-Q", "celery,other")

    assert project.wait_for_records("ran") == ["other"]
    depth = queues.depth("celery")
    assert (depth.ready, depth.paused, depth.consumers) == (1, True, 1)
    queues.resume("celery")
    assert project.wait_for_records("ran", 2) == ["other", "paused"]


def test_a_purge_takes_ready_and_delayed_tasks_of_one_queue(project, open_queues, promoter):
    shop = project.define(SHOP)
    promoter(shop.app)
    for options in ({}, {}, {"priority": 9}, {"countdown": 500}, {"queue": "other"}):
        shop.note.apply_async((1,), **options)
    kill_next(shop.app)
    queues = open_queues(shop.app)

    assert queues.purge("celery") == 3
    assert [(d.ready, d.delayed, d.dead) for d in queues.depths()] == [(0, 0, 1), (1, 0, 0)]


def test_only_a_queue_can_be_purged(project, valkey, open_queues):
    shop = project.define(SHOP)
    shop.note.delay(1)
    valkey.client.lpush("from-node", valkey.client.lindex("celery", 0))
    valkey.client.lpush("sessions", "precious")
    valkey.client.set("counter", 1)
    queues = open_queues(shop.app)

    for name in ("sessions", "counter", ""):
        with pytest.raises(UnknownQueue):
            queues.purge(name)
    with pytest.raises(UnknownQueue, match="Did you mean 'celery'"):
        queues.pause("CELERY")
    assert valkey.client.llen("sessions") == 1
    assert queues.purge("from-node") == queues.purge(" celery ") == 1


def test_the_servers_health_names_its_risks(project, valkey, open_queues):
    queues = open_queues(project.define(SHOP).app)
    health = queues.server()
    assert (health.policy, health.aof, health.limit_bytes, health.risks) == ("noeviction", True, None, ())

    valkey.client.config_set("appendonly", "no")

    assert [(risk.topic, risk.severe) for risk in queues.server().risks] == [("persistence", True)]


def test_a_frozen_server_is_an_error_and_not_a_hang(project, valkey, open_queues):
    queues = open_queues(project.define(SHOP, broker_transport_options={"publish_timeout": 0.2}).app)
    valkey.process.signal(signal.SIGSTOP)

    for action in (queues.depths, queues.dead, queues.delayed, queues.rollback, lambda: queues.find("a")):
        with pytest.raises(OperationalError, match="Cannot reach"):
            action()


@pytest.mark.parametrize("url", [None, "memory://"])
def test_an_app_on_another_kind_of_broker_is_refused(project, open_queues, url):
    shop = project.define(SHOP, broker_url=url, broker_transport=None)

    with pytest.raises(ConfigurationError, match="redis://"):
        open_queues(shop.app)


def test_a_queue_whose_key_is_not_a_list_is_named_and_hides_no_other(project, valkey, open_queues, caplog):
    shop = project.define(SHOP)
    sent = shop.note.apply_async([1], queue="sound")
    valkey.client.set("celery", "a session")
    queues = open_queues(shop.app)

    assert {depth.queue: depth.ready for depth in queues.depths()} == {"celery": 0, "sound": 1}
    assert queues.find(sent.id).sightings[0].queue == "sound"
    assert "Queue 'celery' cannot be used" in caplog.text
