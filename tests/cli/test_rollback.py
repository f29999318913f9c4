import time

from beatqueue.testing.waiting import wait_for
from tests.support.cli import run, run_json
from tests.support.queues import kill_next, wait_for_promoter

SHOP = """
@app.task
def note(name):
    record("ran", [name, time.time()])

def work(name):
    record("started", name)
    hold("go")
    record("ran", [name, time.time()])

early = app.task(work, name="early")
late = app.task(work, name="late", acks_late=True)

@app.task
def errback(request, error, traceback):
    record("errback", request.id)
"""
SHORT_LEASES = {"lease_seconds": 2}
COUNTS = ("delayed", "orphaned", "interrupted", "revoked", "announced")


def test_stock_workers_finish_all_that_a_killed_worker_left(project, valkey, open_queues):
    shop = project.define(SHOP, result_backend=valkey.url, broker_transport_options=SHORT_LEASES)
    queues = open_queues(shop.app)
    worker = project.worker(pool="threads")
    wait_for_promoter(shop.app)
    shop.early.apply_async(("early",), task_id="early", link_error=shop.errback.s())
    shop.late.delay("late")
    project.wait_for_records("started", 2)
    shop.note.delay("prefetched")
    wait_for(lambda: queues.depth("celery").prefetched == 1 and queues.depth("celery").running == 2)
    shop.note.apply_async(("next month",), countdown=30 * 86400, task_id="next month")
    shop.note.apply_async(("revoked",), countdown=30 * 86400, task_id="revoked")
    eta = time.time() + 7
    shop.note.apply_async(("soon",), countdown=7)
    worker.kill()
    shop.app.control.revoke("revoked")
    queues.pause("celery")

    changes = valkey.client.info("persistence")["rdb_changes_since_last_save"]
    planned = run_json("rollback", "--dry-run")
    run("rollback", answer="n\n", exits=1)
    assert valkey.client.info("persistence")["rdb_changes_since_last_save"] == changes
    assert [planned[name] for name in COUNTS] == [2, 3, 2, 1, 0]

    report = run("rollback", "--yes").stdout
    for line in (
        "2 delayed tasks",
        "3 orphaned tasks",
        "1 revoked task",
        "1 dead letter kept",
        "Paused: celery",
    ):
        assert line in report
    assert project.records("errback") == ["early"]
    assert queues.find("early").result == "FAILURE"
    again = run_json("rollback", "--yes")
    assert [again[name] for name in COUNTS] == [0] * 5
    assert again["complete"]

    project.open("go")
    project.worker(settings={"broker_transport": None})
    ran = project.wait_for_records("ran", 3)
    assert sorted(name for name, _ in ran) == ["late", "prefetched", "soon"]
    assert dict(ran)["soon"] >= eta
    assert queues.find("revoked").result == "REVOKED"
    assert [sighting.state for sighting in queues.find("next month").sightings] == ["held-by-stock"]


def test_a_live_worker_keeps_its_tasks_and_is_named(project, open_queues):
    shop = project.define(SHOP, broker_transport_options=SHORT_LEASES)
    queues = open_queues(shop.app)
    worker = project.worker()
    wait_for_promoter(shop.app)
    shop.early.delay("running")
    project.wait_for_records("started")
    for queue in ("celery", "unserved"):
        shop.note.apply_async((queue,), countdown=500, queue=queue)
    wait_for(lambda: queues.count_delayed() == 2)

    error = run("rollback", "--yes", exits=1).stderr

    assert f"still alive ({worker.name})" in error
    assert [(d.running, d.delayed, d.ready) for d in queues.depths()] == [(1, 1, 0), (0, 0, 1)]
    project.open("go")
    assert worker.stop() == 0
    assert run_json("rollback", "--yes")["delayed"] == 1


def test_a_live_scheduler_is_reported(project, promoter):
    stop = promoter(project.define(SHOP).app)

    assert "1 scheduler still on" in run("rollback", "--yes", exits=1).stderr
    stop()
    run("rollback", "--yes")


def test_a_notice_is_kept_until_the_result_backend_has_it(project, valkey, open_queues):
    shop = project.define(SHOP, result_backend=valkey.url.replace("/0", "/1"))
    shop.note.apply_async(("a",), task_id="a")
    kill_next(shop.app, reason="worker-lost", notify=True)
    valkey.client.config_set("maxmemory", 1)

    assert "could not be announced" in run("rollback", "--yes", exits=1).stderr

    valkey.client.config_set("maxmemory", 0)
    assert run_json("rollback", "--yes")["announced"] == 1
    assert open_queues(shop.app).find("a").result == "FAILURE"
