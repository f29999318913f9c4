import pytest

from beatqueue.broker.delays import waiting_lanes
from beatqueue.testing.waiting import wait_for
from tests.worker.shop import SHOP

MONTH = 30 * 86400


def test_a_revoke_sent_while_no_worker_runs_holds(project, valkey):
    shop = project.define(SHOP, result_backend=valkey.url)
    revoked = shop.early.delay("revoked")
    stamped = shop.early.s("stamped")
    stamped.stamp(campaign="spring")
    stamped = stamped.delay()
    revoked.revoke()
    shop.app.control.revoke_by_stamped_headers({"campaign": "spring"})
    shop.early.delay("kept")
    project.worker()

    assert project.wait_for_records("finished") == project.records("started") == ["kept"]
    assert (revoked.state, stamped.state) == ("REVOKED", "REVOKED")
    assert project.dead() == []


@pytest.mark.parametrize("transport", ["beatqueue:Transport", "redis"])
def test_a_task_delayed_by_a_month_is_ended_when_it_is_revoked(project, valkey, transport):
    shop = project.define(SHOP, result_backend=valkey.url)
    worker = project.worker()
    result = shop.early.apply_async(("revoked",), countdown=MONTH)
    wait_for(lambda: waiting_lanes(project.server))
    client = project.start("celery", "control", "revoke", result.id, settings={"broker_transport": transport})
    client.wait()

    worker.wait_for_output("Discarding revoked task")
    wait_for(lambda: result.state == "REVOKED" and not project.leased())
    assert waiting_lanes(project.server) == project.records("started") == []


@pytest.mark.parametrize("pool", ["prefork", "gevent"])
def test_a_terminated_task_is_neither_run_again_nor_dead(project, valkey, pool):
    shop = project.define(SHOP, result_backend=valkey.url)
    project.worker(pool=pool)
    results = [task.delay("long", "never") for task in (shop.early, shop.late)]
    project.wait_for_records("started", 2)
    for result in results:
        result.revoke(terminate=True)

    wait_for(lambda: all(result.state == "REVOKED" for result in results) and not project.leased())
    assert (len(project.records("started")), project.dead(), valkey.client.llen("celery")) == (2, [], 0)
