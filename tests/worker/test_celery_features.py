"""What works on stock, on our transport."""

import json
import urllib.request
from contextlib import suppress

import pytest
from celery.events import EventReceiver

from beatqueue.testing.process import free_port
from beatqueue.testing.waiting import wait_for
from tests.support.project import POOLS
from tests.worker.shop import SHOP

EXCHANGES = """
from kombu import Exchange, Queue
from kombu.common import Broadcast

app.conf.task_queues = [
    Queue("celery"),
    Queue("europe", Exchange("orders", "topic"), "eu.#"),
    Queue("refunds", Exchange("orders", "topic"), "*.refund"),
    Queue("mail", Exchange("notes", "direct"), "outgoing"),
    Broadcast("everyone"),
]
"""


def test_direct_and_topic_exchanges_route_as_on_stock(project, valkey):
    shop = project.define(SHOP + EXCHANGES)
    project.worker().stop()
    shop.early.apply_async(("both",), exchange="orders", routing_key="eu.refund")
    shop.early.apply_async(("europe",), exchange="orders", routing_key="eu.sale.large")
    shop.early.apply_async(("mail",), exchange="notes", routing_key="outgoing")

    assert [valkey.client.llen(queue) for queue in ("europe", "refunds", "mail", "celery")] == [2, 1, 1, 0]
    project.worker()
    assert sorted(project.wait_for_records("finished", 4)) == ["both", "both", "europe", "mail"]


def test_a_broadcast_reaches_each_of_our_workers_and_stocks(project):
    shop = project.define(SHOP + EXCHANGES)
    project.worker(pool="prefork")
    project.worker(settings={"broker_transport": "redis"})
    shop.early.apply_async(("flush",), queue="everyone")

    assert project.wait_for_records("finished", 2) == ["flush", "flush"]
    assert len(set(project.records("pids"))) == 2


@pytest.mark.parametrize(
    ("steps", "expected"), [(None, [2, 0, None, 5, 3, 9]), (list(range(10)), [0, None, 2, 3, 5, 9])]
)
def test_lower_priority_numbers_run_first_in_stocks_steps(project, steps, expected):
    shop = project.define(SHOP, broker_transport_options={"priority_steps": steps} if steps else {})
    for priority in (9, 5, 2, 3, 0, None):
        shop.early.apply_async((priority,), priority=priority)
    project.worker()
    assert project.wait_for_records("finished", 6) == expected


@pytest.mark.parametrize(("strategy", "expected"), [("priority", "bbaa"), ("sorted", "aabb")])
def test_queues_are_read_in_the_order_asked_for(project, strategy, expected):
    shop = project.define(SHOP, broker_transport_options={"queue_order_strategy": strategy})
    for queue in "abab":
        shop.early.apply_async((queue,), queue=queue)
    project.worker("-Q", "b,a")
    assert "".join(project.wait_for_records("finished", 4)) == expected


def test_a_short_queue_is_served_within_two_fetches_beside_a_long_one(project):
    shop = project.define(SHOP)
    for _ in range(1000):
        shop.early.apply_async(("d",), queue="d")
    shop.early.apply_async(("e",), queue="e")
    project.worker("-Q", "a,b,c,d,e", pool="prefork", concurrency=1)
    assert project.wait_for_records("finished", 1001).index("e") <= 8


def test_every_key_and_channel_is_under_the_global_prefix(project, valkey):
    shop = project.define(SHOP, broker_transport_options={"global_keyprefix": "shop:"})
    worker = project.worker(mingle=True)
    shop.early.apply_async(("tomorrow",), countdown=86400)
    shop.fail.delay()
    shop.app.control.revoke("an id")
    shop.early.delay("running", "go")
    project.wait_for_records("started")
    project.wait_for_dead()

    assert [key for key in valkey.client.keys("*") if not key.startswith(b"shop:")] == []
    project.open("go")
    assert shop.app.control.ping([worker.name], timeout=20)


def test_any_serializer_compression_and_protocol_gets_through(project):
    kinds = ["json", "pickle", "msgpack"]
    shop = project.define(SHOP, accept_content=kinds)
    project.worker()
    text = 'é \x00 "\\ \U0001f600 __type__'
    for kind in kinds:
        shop.early.apply_async(([kind, text, 2**62, [], {}],), serializer=kind)
    shop.early.apply_async((["gzip", text, 2**70, [], {}],), compression="gzip", countdown=0.2)
    assert project.wait_for_records("finished", 4) == [
        *([kind, text, 2**62, [], {}] for kind in kinds),
        ["gzip", text, 2**70, [], {}],
    ]

    old_style = project.start(
        "celery", "call", "shop.early", "-a", '["v1"]', "--countdown", "1", settings={"task_protocol": 1}
    )
    assert old_style.wait() == 0
    assert project.wait_for_records("finished", 5)[-1] == "v1"


@pytest.mark.parametrize("pool", ["beatqueue", "prefork", "gevent"])
def test_results_come_back_by_rpc(project, pool):
    shop = project.define(SHOP, result_backend="rpc://")
    project.worker(pool=pool)
    results = [shop.early.delay(number) for number in range(5)]
    assert [result.get(timeout=30) for result in reversed(results)] == [4, 3, 2, 1, 0]
    with pytest.raises(ValueError, match="no such card"):
        shop.fail.delay().get(timeout=30)


def test_inspect_and_control_work_while_the_prefetch_is_full(project):
    shop = project.define(SHOP)
    worker = project.worker("--prefetch-multiplier=2", pool="prefork", concurrency=1)
    running, waiting, _ = (shop.late.delay(number, "go") for number in range(3))
    project.wait_for_records("started")
    inspect = shop.app.control.inspect([worker.name], timeout=20)

    wait_for(lambda: [task["id"] for task in inspect.active()[worker.name]] == [running.id])
    wait_for(lambda: [task["id"] for task in inspect.reserved()[worker.name]] == [waiting.id])
    assert inspect.stats()[worker.name]["broker"]["transport"] == "redis"

    shop.app.control.add_consumer("extra", destination=[worker.name], reply=True, timeout=20)
    shop.app.control.cancel_consumer("celery", destination=[worker.name], reply=True, timeout=20)
    shop.late.apply_async(("extra",), queue="extra")
    project.open("go")
    assert project.wait_for_records("finished", 3) == [0, 1, "extra"]


def test_events_tell_a_tasks_story(project):
    shop = project.define(SHOP, task_send_sent_event=True)
    project.worker("-E")
    kinds = []

    def note(event):
        kinds.append(event["type"])
        receiver.should_stop = event["type"] == "task-succeeded"

    with shop.app.connection() as connection:
        receiver = EventReceiver(connection, handlers={"*": note}, app=shop.app)
        receiver.on_consume_ready = lambda *_, **__: shop.early.delay("watched")
        receiver.capture(timeout=30)
    story = [kind for kind in kinds if kind.startswith("task-")]
    assert sorted(story) == ["task-received", "task-sent", "task-started", "task-succeeded"]


def test_a_new_worker_mingles_with_a_running_one(project):
    project.define(SHOP)
    project.worker(pool="prefork")
    wait_for(lambda: "mingle: sync complete" in project.worker(mingle=True).output)


@pytest.mark.parametrize("pool", ["beatqueue", "prefork", "threads"])
def test_with_prefetch_disabled_a_worker_holds_only_what_it_runs(project, valkey, pool):
    shop = project.define(SHOP, worker_disable_prefetch=True)
    for number in range(6):
        shop.early.delay(number, "go")
    worker = project.worker(pool=pool)
    project.wait_for_records("started", 2)
    assert shop.app.control.ping([worker.name], timeout=20)

    assert (project.leased(), valkey.client.llen("celery")) == (2, 4)
    project.open("go")
    project.wait_for_records("finished", 6)


@pytest.mark.parametrize("pool", POOLS)
def test_with_late_acks_and_a_prefetch_of_one_no_task_waits_for_a_poll(project, valkey, pool):
    shop = project.define(SHOP, worker_prefetch_multiplier=1)
    for number in range(200):
        shop.late.delay(number)
    project.worker(pool=pool, concurrency=1)
    # Stalls of a second, which other transports have here, would take this far past the timeout.
    assert project.wait_for_records("finished", 200) == list(range(200))


def test_a_rate_limit_holds_tasks_back_without_losing_them(project):
    source = "@app.task(rate_limit='20/s')\ndef limited(): record('times', time.monotonic())"
    shop = project.define(source)
    project.worker(pool="threads")
    for _ in range(12):
        shop.limited.delay()
    times = project.wait_for_records("times", 12)
    assert times[-1] - times[0] > 0.4
    wait_for(lambda: not project.leased())
    assert len(project.records("times")) == 12


def test_celery_purge_covers_delayed_tasks(project, valkey):
    shop = project.define(SHOP)
    project.worker("-Q", "other")
    wait_for(lambda: valkey.client.exists(project.server.keys.promoters))
    shop.early.apply_async(("now",), priority=9)
    shop.early.apply_async(("tomorrow",), countdown=86400)

    purge = project.start("celery", "purge", "--force")
    assert purge.wait() == 0
    assert "Purged 2 messages" in purge.output
    assert valkey.client.keys("*parked*") == valkey.client.keys("celery*") == []


def test_flower_shows_workers_tasks_and_queue_lengths(project):
    shop = project.define(SHOP)
    worker = project.worker("-E", pool="prefork", concurrency=1)
    port = free_port()
    flags = ("flower", "--address=127.0.0.1", f"--port={port}")
    project.start("celery", *flags, env={"FLOWER_UNAUTHENTICATED_API": "true"})

    def api(path):
        with suppress(OSError), urllib.request.urlopen(f"http://127.0.0.1:{port}/api/{path}") as response:
            return json.load(response)
        return {}

    wait_for(lambda: worker.name in api("workers?refresh=1") and api("workers?status=1").get(worker.name))
    result = shop.early.delay("seen")
    wait_for(lambda: api("tasks").get(result.id, {}).get("state") == "SUCCESS")
    for number in range(10):
        shop.late.apply_async((number, "never"), priority=number)
    wait_for(lambda: api("queues/length") == {"active_queues": [{"name": "celery", "messages": 6}]})
