from celery import Celery

from beatqueue.broker.delays import count_delayed
from beatqueue.broker.keys import Lane
from beatqueue.testing.waiting import wait_for
from tests.worker.shop import SHOP, SHORT_LEASE

STOCK = {"broker_transport": "redis"}


def test_a_stock_worker_runs_what_we_send_delays_and_redeliveries_included(project, valkey):
    shop = project.define(SHOP)
    shop.late.delay("cut short", "go")
    ours = project.worker(pool="prefork")
    project.wait_for_records("started")
    ours.signal(9)
    wait_for(lambda: valkey.client.llen("celery") and not valkey.client.exists(project.server.keys.promoters))
    project.open("go")
    shop.early.apply_async(("urgent",), priority=3)
    shop.early.apply_async(("delayed",), countdown=1)

    stock = project.worker(settings=STOCK)
    assert "beatqueue is active" not in stock.output
    assert sorted(project.wait_for_records("finished", 3)) == ["cut short", "delayed", "urgent"]
    assert shop.app.control.ping([stock.name], timeout=20)


def test_we_run_what_a_stock_producer_sends_and_its_delays_wait_on_the_server(project, valkey):
    project.define(SHOP)
    with Celery(broker=valkey.url, set_as_current=False) as stock:
        for _ in range(2000):
            stock.send_task("shop.early", ("tomorrow",), countdown=86400)
        stock.send_task("shop.early", ("soon",), countdown=0.5)
        worker = project.worker(pool="prefork")
        stock.send_task("shop.early", ("now",))

        assert sorted(project.wait_for_records("finished", 2)) == ["now", "soon"]
        assert stock.control.ping([worker.name], timeout=20)
    wait_for(lambda: not project.leased())
    assert count_delayed(project.server, Lane("celery")) == 2000


def test_a_mixed_fleet_runs_each_task_once(project):
    shop = project.define(SHOP)
    project.worker(settings=STOCK)
    project.worker()
    sent = 0
    while len(set(project.records("pids"))) < 2 or sent < 300:
        shop.late.delay(sent)
        sent += 1
    assert sorted(project.wait_for_records("finished", sent)) == list(range(sent))


def test_we_pick_up_what_a_killed_stock_worker_left_unacknowledged(project, valkey):
    options = SHORT_LEASE["broker_transport_options"] | {"visibility_timeout": 1}
    shop = project.define(SHOP)
    stock = project.worker(settings=STOCK, pool="threads", concurrency=1)
    shop.late.apply_async(("delayed",), countdown=3)
    shop.late.apply_async(("running", "go"), priority=6)
    wait_for(lambda: valkey.client.hlen("unacked") == 2 and project.records("started"))
    stock.kill()
    project.open("go")

    project.worker(settings={"broker_transport_options": options})
    assert sorted(project.wait_for_records("finished", 2)) == ["delayed", "running"]
    assert not valkey.client.exists("unacked", "unacked_index")
