import signal

import pytest

from beatqueue.testing.waiting import wait_for
from tests.support.project import POOLS
from tests.worker.shop import SHOP, SHORT_LEASE


@pytest.mark.parametrize("pool", POOLS)
def test_on_sigterm_unstarted_tasks_go_back_at_once_and_the_running_one_keeps_its_lease(project, pool):
    shop = project.define(SHOP, **SHORT_LEASE)
    shop.late.delay("running", "go")
    for number in range(3):
        shop.early.delay(f"behind {number}")
    leaving = project.worker(pool=pool, concurrency=1)
    project.wait_for_records("started")
    leaving.signal(signal.SIGTERM)

    project.worker()
    assert project.wait_for_records("finished", 3) == ["behind 0", "behind 1", "behind 2"]
    shop.late.apply_async(("three leases later",), countdown=3)
    project.wait_for_records("finished", 4)
    project.open("go")
    assert leaving.wait() == 0
    assert project.records("finished")[-1] == "running"
    assert project.records("started").count("running") == 1
    wait_for(lambda: not project.leased())
    assert project.dead() == []


@pytest.mark.parametrize("pool", ["beatqueue", "prefork", "gevent", "solo"])
def test_what_a_cold_stop_cuts_short_is_handed_back_at_once_and_not_counted(project, valkey, pool):
    shop = project.define(SHOP, broker_transport_options={"lease_seconds": 600, "max_deliveries": 1})
    shop.late.delay("report", "go")
    shop.early.delay("behind")
    worker = project.worker(pool=pool, concurrency=1)
    project.wait_for_records("started")
    worker.signal(signal.SIGQUIT)
    worker.wait()

    assert (valkey.client.llen("celery"), project.leased(), project.dead()) == (2, 0, [])
    project.open("go")
    project.worker()
    assert sorted(project.wait_for_records("finished", 2)) == ["behind", "report"]


@pytest.mark.parametrize("pool", ["beatqueue", "prefork", "gevent", "solo"])
def test_an_early_ack_task_that_a_cold_stop_cuts_short_is_dead_at_once(project, valkey, pool):
    shop = project.define(SHOP, result_backend=valkey.url, broker_transport_options={"lease_seconds": 600})
    charge = shop.early.delay("charge", "never")
    worker = project.worker(pool=pool)
    project.wait_for_records("started")
    worker.signal(signal.SIGQUIT)
    worker.wait()

    assert [(letter.cover.task_id, letter.box.reason) for letter in project.dead()] == [
        (charge.id, "worker-lost")
    ]
    assert valkey.client.llen("celery") == 0


def test_a_task_that_ends_during_a_soft_shutdown_runs_once(project, valkey):
    shop = project.define(SHOP, worker_soft_shutdown_timeout=5, **SHORT_LEASE)
    shop.late.delay("running", "go")
    shop.late.delay("behind")
    leaving = project.worker(pool="prefork", concurrency=1)
    project.wait_for_records("started")
    project.worker()
    leaving.signal(signal.SIGQUIT)

    assert project.wait_for_records("finished") == ["behind"]
    project.open("go")
    leaving.wait()
    wait_for(lambda: not project.leased())
    assert valkey.client.llen("celery") == 0
    assert project.records("started") == ["running", "behind"]
    assert project.dead() == []


def test_a_worker_stops_when_told_to_while_the_server_is_away(project, valkey):
    project.define(SHOP)
    worker = project.worker(pool="prefork")
    valkey.kill()
    worker.wait_for_output("waiting for the broker")
    assert worker.stop(timeout=30) == 0


def test_a_cold_stop_cannot_cut_a_thread_short_so_its_task_ends_once(project, valkey):
    shop = project.define(SHOP, **SHORT_LEASE)
    shop.early.delay("running", "go")
    shop.early.delay("behind")
    leaving = project.worker(pool="threads", concurrency=1)
    project.wait_for_records("started")
    leaving.signal(signal.SIGQUIT)
    project.worker()
    shop.early.apply_async(("two leases later",), countdown=2)
    project.wait_for_records("finished", 2)
    project.open("go")
    leaving.wait()

    wait_for(lambda: not project.leased())
    assert project.records("finished") == ["behind", "two leases later", "running"]
    assert project.dead() == []
    assert "Traceback" not in leaving.output


@pytest.mark.parametrize("pool", POOLS)
def test_a_warm_stop_waits_for_a_server_that_its_last_task_needs(project, valkey, pool):
    valkey.client.config_set("appendfsync", "always")
    shop = project.define(SHOP, broker_transport_options={"publish_timeout": 0.05})
    leaving = project.worker(pool=pool)
    (shop.early.s("first", "go") | shop.early.si("second")).delay()
    project.wait_for_records("started")
    leaving.signal(signal.SIGTERM)
    leaving.wait_for_output("Warm shutdown")
    valkey.kill()
    project.open("go")
    project.wait_for_records("finished")
    leaving.wait_for_output("waiting for the broker")
    valkey.start()

    assert leaving.wait() == 0
    assert (valkey.client.llen("celery"), project.leased(), project.dead()) == (1, 0, [])
