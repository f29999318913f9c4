from contextlib import closing

from beatqueue import Schedules
from beatqueue.testing.waiting import wait_for

SHOP = """
from beatqueue import cron

app.conf.beatqueue_database_url = f"sqlite:///{HERE}/beatqueue.sqlite3"

@cron("@yearly")
def report(ctx):
    ctx.log("counted")
    return 3
"""


def test_a_child_that_was_spawned_reports_its_runs(project):
    # Celery 5.6 has no such setting, and forks.
    shop = project.define(SHOP, beat_scheduler="beatqueue:Scheduler", worker_pool_start_method="spawn")
    project.start("celery", "beat")
    project.worker(pool="prefork", concurrency=1)
    with closing(Schedules(shop.app)) as schedules:
        wait_for(lambda: schedules.health().schedulers and schedules.get("report"))
        run = schedules.trigger("report", wait=30)
    assert (run.outcome, run.result, run.logs) == ("succeeded", 3, ["counted"])
