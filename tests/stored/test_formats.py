from contextlib import closing

import pytest

from beatqueue import Queues, Schedules
from beatqueue.testing.waiting import wait_for
from tests.stored.formats import FAR_AWAY, FIXTURES, SHOP, restore


@pytest.mark.parametrize("release", ["0.1.0"])
def test_what_a_release_stored_opens_whole_and_drains(project, valkey, release):
    restore(FIXTURES / release, valkey, project.directory)
    shop = project.define(SHOP)
    with Queues(shop.app) as queues, closing(Schedules(shop.app)) as schedules:
        # Before any worker or scheduler starts, as those clear away what has grown old.
        (run,) = schedules.history("report")
        assert (run.outcome, run.result, run.logs) == ("succeeded", {"orders": 3}, ["counted 3"])
        assert (schedules["report"].enabled, schedules["report"].overridden_by) == (False, "operator")
        assert (schedules["digest"].timezone, schedules["digest"].args) == ("Asia/Tokyo", ["digest"])
        depth = queues.depth("celery")
        assert (depth.ready, depth.delayed, depth.dead, depth.paused) == (2, 2, 1, True)
        assert [task.due_at.date() for task in queues.delayed("delayed")] == [FAR_AWAY.date()]
        assert shop.careful.delay("limited").id == "limited"
        assert [letter.error for letter in queues.dead()] == ["ValueError('no such card')"]

        project.open("go")
        assert queues.replay("failed") == queues.run_now("delayed") == 1
        queues.resume("celery")
        project.worker(pool="threads")
        project.start("celery", "beat")
        assert schedules.trigger("digest", wait=True).outcome == "succeeded"

        project.wait_for_records("finished", 6)
        assert project.wait_for_dead() == {"held early": "worker-lost"}
        wait_for(lambda: not project.leased() and not queues.depth("celery").ready)
    assert set(project.records("started")) >= {"delayed", "digest", "failed", "held late", "limited", "ready"}
    assert {"revoked", "held early"}.isdisjoint(project.records("started"))
