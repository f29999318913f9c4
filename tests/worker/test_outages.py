import signal

import pytest

from beatqueue.testing.process import free_port
from beatqueue.testing.valkey import Valkey
from beatqueue.testing.waiting import wait_for
from tests.support.project import POOLS, Project
from tests.worker.shop import SHOP, SHORT_LEASE


def assert_it_works(project, worker, name="afterwards"):
    project.shop.early.delay(name)
    wait_for(lambda: name in project.records("finished"), "a task to run")
    wait_for(lambda: project.shop.app.control.ping([worker.name], timeout=2), "a reply to ping")


@pytest.mark.parametrize("pool", POOLS)
def test_a_task_that_is_running_through_a_server_restart_runs_once(project, valkey, pool):
    valkey.client.config_set("appendfsync", "always")
    shop = project.define(SHOP, **SHORT_LEASE)
    worker = project.worker(pool=pool)
    shop.late.delay("long", "go")
    project.wait_for_records("started")
    other = project.worker()
    valkey.kill()
    other.wait_for_output("waiting for the broker")
    valkey.start()

    shop.late.apply_async(("three leases later",), countdown=3)
    project.wait_for_records("finished")
    project.open("go")
    assert other.stop() == 0
    assert_it_works(project, worker)
    assert project.records("started") == ["long", "three leases later", "afterwards"]
    assert project.dead() == []


@pytest.mark.parametrize("pool", ["beatqueue", "prefork", "solo", "gevent"])
def test_a_retry_and_a_chain_wait_for_a_server_that_is_away(project, valkey, pool):
    valkey.client.config_set("appendfsync", "always")
    shop = project.define(SHOP)
    workers = [project.worker("-Q", queue, pool=pool, concurrency=1, wait=False) for queue in "ab"]
    shop.again.apply_async(("retried", 0, "go"), queue="a")
    (shop.early.s("first", "go").set(queue="b") | shop.early.si("second").set(queue="b")).delay()
    project.wait_for_records("started", 2)
    valkey.kill()
    project.open("go")
    for worker in workers:
        worker.wait_for_output("waiting for the broker")
    valkey.start()

    assert sorted(project.wait_for_records("finished", 3)) == ["first", "retried", "second"]
    wait_for(lambda: not project.leased())
    assert sorted(project.records("started")) == ["first", "retried 0", "retried 1", "second"]


@pytest.mark.parametrize("pool", ["beatqueue", "prefork", "gevent"])
def test_a_worker_recovers_from_dropped_connections_even_during_mingle(project, valkey, pool):
    project.define(SHOP)
    worker = project.worker(pool=pool, mingle=True, wait=False)
    worker.wait_for_output("mingle: searching")
    for attempt in range(3):
        for kind in ("normal", "pubsub"):
            valkey.client.client_kill_filter(_type=kind)
        assert_it_works(project, worker, attempt)


@pytest.mark.parametrize("pool", ["beatqueue", "prefork", "gevent"])
def test_a_worker_recovers_from_connections_that_go_silent(project, proxy, pool):
    project.define(SHOP)
    worker = project.worker(pool=pool, settings={"broker_url": proxy.url})
    for attempt in range(2):
        assert_it_works(project, worker, attempt)
        proxy.silence()
    assert_it_works(project, worker)
    assert project.records("started") == [0, 1, "afterwards"]


def test_readonly_unblocked_and_noscript_replies_count_as_a_reconnect(project, valkey):
    project.define(SHOP)
    worker = project.worker(pool="prefork")

    blocked = wait_for(lambda: [client for client in valkey.client.client_list() if "b" in client["flags"]])
    valkey.client.client_unblock(blocked[0]["id"], error=True)
    assert_it_works(project, worker, "unblocked")

    valkey.client.script_flush()
    assert_it_works(project, worker, "noscript")

    with Valkey(project.directory / "primary") as primary:
        valkey.client.replicaof("127.0.0.1", primary.port)
        worker.wait_for_output("READONLY")
        valkey.client.replicaof("NO", "ONE")
    assert_it_works(project, worker, "readonly")


def test_a_worker_waits_for_a_server_that_is_loading(project, valkey):
    valkey.client.mset({f"filler {number}": "x" * 1024 for number in range(300)})
    project.define(SHOP)
    worker = project.worker()
    valkey.client.config_set("rdbcompression", "no")
    valkey.client.bgrewriteaof()
    wait_for(lambda: valkey.client.info()["aof_base_size"] > 300_000)
    valkey.kill()
    slowly = ("--key-load-delay", "10000", "--loading-process-events-interval-bytes", "1024")
    with Valkey(valkey.directory, *slowly, port=valkey.port) as restarted:
        assert restarted.client.info("errorstats")["errorstat_LOADING"]["count"] > 0
        assert_it_works(project, worker)


@pytest.mark.parametrize("wipe", ["bindings", "everything"])
def test_a_running_worker_mends_what_is_deleted_under_it(project, valkey, wipe):
    shop = project.define(SHOP)
    worker = project.worker(pool="prefork")
    assert_it_works(project, worker, "before")
    if wipe == "everything":
        valkey.client.flushdb()
    else:
        valkey.client.delete(*valkey.client.keys("_kombu.binding*"))

    assert_it_works(project, worker)
    wait_for(lambda: valkey.client.exists("_kombu.binding.celery"))
    shop.early.apply_async(("delayed",), countdown=0.3)
    assert project.wait_for_records("finished", 3)[-1] == "delayed"


def test_a_worker_that_starts_before_its_server_waits_for_it(tmp_path):
    server = Valkey(tmp_path / "valkey", port=free_port())
    project = Project(tmp_path, server.url)
    try:
        project.define(SHOP)
        worker = project.worker(wait=False)
        worker.wait_for_output("waiting for the broker")
        with server:
            assert_it_works(project, worker)
    finally:
        project.close()


def test_a_fetch_whose_reply_is_lost_loses_and_repeats_nothing(project, valkey, proxy):
    shop = project.define(SHOP)
    for number in range(20):
        shop.early.delay(number)
    proxy.lose_reply_to(b'"mark_count"')
    project.worker(settings={"broker_url": proxy.url})

    assert sorted(project.wait_for_records("finished", 20)) == list(range(20))
    assert proxy.replies_lost == 1
    wait_for(lambda: not project.leased())
    assert len(project.records("started")) == 20


def test_workers_that_were_cut_off_together_do_not_reap_each_other(project, valkey):
    shop = project.define(SHOP, **SHORT_LEASE)
    project.worker()
    shop.early.delay("charge", "go")
    project.wait_for_records("started")
    other = project.worker()
    valkey.process.signal(signal.SIGSTOP)
    other.wait_for_output("waiting for the broker")
    valkey.process.signal(signal.SIGCONT)

    shop.early.apply_async(("two leases later",), countdown=2)
    project.wait_for_records("finished")
    assert project.dead() == []
