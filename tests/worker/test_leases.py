import os
import signal
import time

import psutil
import pytest

from beatqueue.testing.waiting import wait_for
from tests.support.project import POOLS
from tests.worker.shop import SHOP, SHORT_LEASE

SIX_LEASES = 6


def keepers_of(worker):
    children = psutil.Process(worker.pid).children()
    living = [child for child in children if child.status() != psutil.STATUS_ZOMBIE]
    return [child for child in living if "beatqueue.broker.keeper" in child.cmdline()]


@pytest.mark.parametrize("pool", POOLS)
def test_a_busy_task_a_countdown_and_a_retry_that_outlast_five_leases_each_run_once(project, pool):
    shop = project.define(SHOP, **SHORT_LEASE)
    workers = [project.worker(pool=pool, wait=False) for _ in range(2)]
    for worker in workers:
        worker.wait_for_output("ready.")
    shop.late.apply_async(("delayed",), countdown=SIX_LEASES)
    shop.again.delay("retried", SIX_LEASES)
    shop.hog.delay("busy", SIX_LEASES)

    assert sorted(project.wait_for_records("finished", 3)) == ["busy", "delayed", "retried"]
    wait_for(lambda: not project.leased())
    assert sorted(project.records("started")) == ["busy", "delayed", "retried 0", "retried 1"]
    assert project.dead() == []


def test_with_default_settings_a_killed_workers_tasks_are_back_within_15_seconds(project):
    shop = project.define(SHOP)
    doomed = project.worker(pool="prefork")
    for name in ("running 1", "running 2", "waiting 1", "waiting 2"):
        shop.late.delay(name, "go")
    project.wait_for_records("started", 2)
    wait_for(lambda: project.leased() == 4)
    project.worker(pool="threads", concurrency=4)
    wait_for(lambda: project.server.call("ZCARD", project.server.keys.promoters) == 2)

    doomed.kill()
    started = project.wait_for_records("started", 6, timeout=15)
    assert sorted(started[2:]) == ["running 1", "running 2", "waiting 1", "waiting 2"]


@pytest.mark.parametrize("pool", POOLS)
def test_a_killed_workers_early_ack_task_is_dead_and_those_behind_it_run(project, valkey, pool):
    shop = project.define(SHOP, result_backend=valkey.url, **SHORT_LEASE)
    charge = shop.early.apply_async(("charge", "never"), link_error=shop.errback.s())
    for number in range(3):
        shop.early.delay(f"behind {number}")
    doomed = project.worker(pool=pool, concurrency=1)
    project.wait_for_records("started")
    marks = lambda: sum(valkey.client.hlen(key) for key in valkey.client.keys("*:marks:*"))  # noqa: E731
    wait_for(lambda: marks() == 1)
    doomed.kill()
    project.worker()

    assert project.wait_for_dead() == {charge.id: "worker-lost"}
    assert project.dead()[0].cover.worker == doomed.name
    assert project.wait_for_records("errback") == ["WorkerLostError"]
    assert charge.state == "FAILURE"
    project.wait_for_records("finished", 3)
    assert sorted(project.records("started")) == ["behind 0", "behind 1", "behind 2", "charge"]


def test_when_a_child_is_killed_its_late_ack_task_runs_again_and_its_early_ack_task_does_not(project):
    shop = project.define(SHOP)
    project.worker(pool="prefork")
    charge = shop.early.delay("charge", "go")
    shop.late.delay("report", "go")
    for pid in project.wait_for_records("pids", 2):
        os.kill(pid, signal.SIGKILL)
    project.open("go")

    assert project.wait_for_dead() == {charge.id: "worker-lost"}
    assert project.wait_for_records("finished") == ["report"]
    assert sorted(project.records("started")) == ["charge", "report", "report"]


def test_a_frozen_workers_late_success_withdraws_its_dead_letter(project):
    shop = project.define(SHOP, **SHORT_LEASE)
    frozen = project.worker()
    charge = shop.early.delay("charge", "go")
    project.wait_for_records("started")
    project.worker("-Q", "other")
    frozen.signal_group(signal.SIGSTOP)
    assert project.wait_for_dead() == {charge.id: "worker-lost"}

    project.open("go")
    frozen.signal_group(signal.SIGCONT)
    wait_for(lambda: not project.dead())
    shop.early.delay("next")
    assert project.wait_for_records("finished", 2) == project.records("started") == ["charge", "next"]


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP])
def test_a_task_keeps_its_lease_when_the_keeper_is_killed_or_stopped(project, number):
    shop = project.define(SHOP, broker_transport_options={"lease_seconds": 2})
    worker = project.worker()
    shop.late.delay("long", "go")
    project.wait_for_records("started")
    project.worker()
    keepers_of(worker)[0].send_signal(number)

    shop.late.apply_async(("three leases later",), countdown=6)
    project.wait_for_records("finished")
    assert project.records("started") == ["long", "three leases later"]


def test_an_app_with_a_short_lease_does_not_reclaim_the_task_of_one_with_a_long_lease(project):
    shop = project.define(SHOP, broker_transport_options={"lease_seconds": 60})
    patient = project.worker()
    shop.late.delay("long", "go")
    project.wait_for_records("started")
    patient.signal_group(signal.SIGSTOP)

    project.worker(settings=SHORT_LEASE)
    shop.late.apply_async(("three short leases later",), countdown=3)
    project.wait_for_records("finished")
    assert project.records("started") == ["long", "three short leases later"]


def test_children_that_are_replaced_leave_the_parents_leases_alone(project):
    shop = project.define(SHOP, **SHORT_LEASE)
    shop.late.delay("long", "go")
    project.worker("--max-tasks-per-child=1", pool="prefork")
    for number in range(3):
        shop.again.delay(number, 0)
    project.wait_for_records("finished", 3)
    project.open("go")

    assert project.wait_for_records("finished", 4)[-1] == "long"
    assert project.records("started").count("long") == 1
    assert project.dead() == []


def test_the_keeper_settles_at_once_for_a_worker_that_is_killed_alone(project, valkey):
    shop = project.define(SHOP, broker_transport_options={"lease_seconds": 600})
    worker = project.worker(pool="prefork")
    charge = shop.early.delay("charge", "go")
    shop.late.delay("report", "go")
    project.wait_for_records("started", 2)
    wait_for(lambda: keepers_of(worker))
    worker.signal(signal.SIGKILL)

    assert project.wait_for_dead() == {charge.id: "worker-lost"}
    wait_for(lambda: valkey.client.llen("celery") == 1)


def test_a_delayed_task_is_never_early_and_waits_on_the_server(project, valkey):
    shop = project.define(SHOP + "\n@app.task\ndef clock(): record('clock', time.time())")
    project.worker()
    wait_for(lambda: valkey.client.exists(project.server.keys.promoters))
    tomorrow = shop.early.apply_async(("tomorrow",), countdown=86400)
    due = time.time() + 0.5
    shop.clock.apply_async(countdown=0.5)

    assert project.wait_for_records("clock")[0] >= due
    wait_for(lambda: not project.leased())
    assert valkey.client.llen("celery") == 0
    (listed,) = shop.app.control.inspect(timeout=20, limit=1).scheduled().values()
    assert [entry["request"]["id"] for entry in listed] == [tomorrow.id]
