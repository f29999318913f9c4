"""Scheduled runs in real workers, and the history that they leave."""

import os
import signal

import pytest

from beatqueue.cli.commands._schedule_output import print_schedules
from beatqueue.schedule.errors import StillRunning
from beatqueue.testing.waiting import wait_for

JOBS = """
    import asyncio, logging, sys
    from celery.utils.log import get_task_logger
    from beatqueue import cron

    NEVER = "0 0 29 2 *"

    @cron(NEVER, queue="reports")
    def report(ctx):
        ctx.log("counted", {"rows": 3, "password": "hunter2"})
        logging.getLogger("shop").warning("slow %s", "disk")
        get_task_logger("shop.task").info("done")
        return {"id": ctx.job_id, "manual": ctx.manual, "slot": ctx.scheduled_at, "app": ctx.app.main}

    @cron(NEVER)
    async def chatty(ctx):
        await asyncio.sleep(0)
        for number in range(503):
            ctx.log(number)

    @cron(NEVER, attempts=2)
    def flaky(ctx):
        if ctx.attempt == 1:
            raise OSError("first")
        return ctx.attempt

    @cron(NEVER)
    def broken():
        raise ValueError("no route to postgresql://shop:" + "hunter" + "2@db")

    @cron(NEVER, timeout=0.2)
    def polite(ctx):
        ctx.log("cancelled:", ctx.cancelled.wait(60))

    @cron(NEVER, timeout=0.2)
    def deaf(ctx):
        ctx.log("began")
        try:
            hold("deaf")
        finally:
            record("deaf")

    @cron(NEVER, timeout=0.2)
    async def deaf_async(ctx):
        try:
            await asyncio.sleep(60)
        finally:
            record("deaf_async")

    @cron(NEVER, timeout=float("inf"))
    def long(ctx):
        record("long", os.getpid())
        record("cancelled", ctx.cancelled.wait(60))

    @cron(NEVER)
    def exits():
        sys.exit(1)

    @cron(NEVER)
    async def exits_well():
        sys.exit()

    @cron("every day")
    def refused(): ...
"""


@pytest.fixture
def define(isolated, project, open_schedules, tmp_path):
    def define(source=JOBS, **settings):
        settings["beatqueue_database_url"] = f"sqlite:///{tmp_path}/beatqueue.sqlite3"
        return open_schedules(project.define(source, beat_scheduler="beatqueue:Scheduler", **settings).app)

    return define


@pytest.mark.parametrize("pool", ["prefork", "threads", "solo", "gevent", "beatqueue:Pool"])
def test_runs_leave_their_outcome_result_and_log_on_every_pool(define, project, pool, capsys):
    is_ours = pool == "beatqueue:Pool"
    schedules = define(**({"worker_pool": pool} if is_ours else {}))
    worker = project.worker(pool="prefork" if is_ours else pool)
    assert "Schedule 'refused' is refused" in worker.output

    run = schedules.trigger("report", wait=True)
    assert (run.outcome, run.success, run.worker, run.attempt) == ("succeeded", True, worker.name, 1)
    assert run.result == {"id": "report", "manual": True, "slot": run.scheduled_at.isoformat(), "app": "shop"}
    assert run.logs == ['counted {"rows": 3, "password": "***"}', "WARNING slow disk", "INFO done"]
    assert all(schedules.trigger("report", wait=True).success for _ in range(5))

    run = schedules.trigger("broken", wait=True)
    assert (run.outcome, run.error) == ("failed", "ValueError: no route to postgresql://shop:***@db")
    assert "in broken" in run.traceback
    job = schedules["broken"]
    assert (job.total_runs, job.total_failures, job.last_error) == (1, 1, run.error)
    assert (job.last_run_at, job.last_duration_ms) == (run.started_at, run.duration_ms)

    run = schedules.trigger("exits", wait=True)
    assert (run.outcome, run.error) == ("failed", "RuntimeError: The job called sys.exit(1)")

    polite = schedules.trigger("polite")
    wait_for(lambda: schedules.run(polite.id).logs == ["cancelled: true"])
    assert schedules.run(polite.id).outcome == "timed_out"
    print_schedules([schedules["polite"]])
    assert capsys.readouterr().out.split()[-1] == "timed_out"
    run = schedules.trigger("deaf", wait=True)
    assert (run.outcome, run.logs, schedules["deaf"].total_failures) == ("timed_out", ["began"], 1)
    if pool == "prefork" or is_ours:
        project.wait_for_records("deaf")
    assert '[report] counted {"rows": 3, "password": "***"}' in worker.output


def test_async_jobs_retries_and_a_shutdown_that_stops_waiting(define, project):
    schedules = define()
    worker = project.worker(pool="threads", concurrency=4)
    started = [schedules.trigger(name) for name in ("chatty", "flaky", "deaf_async", "long")]
    chatty, flaky, deaf = map(schedules.wait, started[:3])
    assert chatty.logs == [*map(str, range(500)), "... 3 more lines"]
    assert (flaky.outcome, flaky.attempt, flaky.result, flaky.error) == ("succeeded", 2, 2, None)
    assert (schedules["flaky"].total_runs, schedules["flaky"].total_failures) == (1, 0)
    assert deaf.outcome == "timed_out"
    assert schedules.trigger("exits_well", wait=True).success
    project.wait_for_records("deaf_async")
    assert schedules["long"].state == "running"
    with pytest.raises(StillRunning):
        schedules.trigger("long")
    worker.signal(signal.SIGQUIT)
    assert project.wait_for_records("cancelled") == [True]


def test_a_run_whose_process_or_worker_is_killed_is_lost_and_not_run_again(define, project):
    schedules = define(broker_transport_options={"lease_seconds": 1})
    worker = project.worker(pool="prefork", concurrency=1)
    run = schedules.trigger("long")

    os.kill(project.wait_for_records("long")[0], signal.SIGKILL)
    assert schedules.wait(run).outcome == "lost"
    run = schedules.trigger("long")
    project.wait_for_records("long", 2)
    worker.kill()
    project.worker()
    assert schedules.wait(run).outcome == "lost"
    assert schedules.trigger("report", wait=True).success
    job = schedules["long"]
    assert (job.state, job.total_failures, len(project.records("long"))) == ("idle", 2, 2)


def test_plain_entries_get_a_history_with_only_the_two_settings(define, project):
    source = """
    @app.task
    def add(x, y):
        return x + y

    @app.task(time_limit=0.3)
    def stuck():
        hold("never")

    yearly = {"schedule": 365 * 86400}
    app.conf.beat_schedule = {
        "add": {"task": add.name, "schedule": 0.2, "args": [1, 2]},
        "stuck": {"task": stuck.name, **yearly},
        "stale": {"task": add.name, "args": [0, 0], "options": {"expires": 0.001}, **yearly},
    }
    """
    schedules = define(source)
    stale = schedules.trigger("stale")
    project.worker("-B", pool="prefork")
    [run] = wait_for(lambda: schedules.history("add", 1, outcome="succeeded"))
    assert (run.result, run.manual) == (3, False)
    assert run.scheduled_at <= run.started_at <= run.finished_at
    assert schedules.trigger("stuck", wait=True).outcome == "timed_out"
    assert (schedules.wait(stale).outcome, schedules.run(stale.id).error) == (
        "skipped",
        "It expired before it could run.",
    )


def test_a_directory_of_jobs_runs_and_a_worker_without_a_scheduler_says_so(define, project, tmp_path):
    (tmp_path / "crons").mkdir()
    job = "from beatqueue import cron\n@cron('@every 200ms')\ndef run(ctx): return ctx.job_id"
    (tmp_path / "crons" / "health-check.py").write_text(job)
    source = """
    if os.environ.get("IMPATIENT"):
        from beatqueue.schedule.worker import vigil
        vigil.LOOK_EVERY_SECONDS = 1.5
    """
    schedules = define(source, beatqueue_crons_dir=str(tmp_path / "crons"))
    worker = project.worker(env={"IMPATIENT": "1"})
    worker.wait_for_output("No scheduler is running")
    project.start("celery", "beat")
    assert (
        wait_for(lambda: schedules.history("health-check", outcome="succeeded"))[0].result == "health-check"
    )
    worker.wait_for_output("A scheduler is running")


def test_a_run_goes_on_when_its_history_cannot_be_written(define, project, valkey):
    source = """
    from beatqueue import cron

    @cron("0 0 29 2 *")
    def job():
        record("ran")
    """
    schedules = define(source)
    project.worker()
    run = schedules.trigger("job", wait=True)
    [stream] = valkey.client.keys("*:reports:*")
    valkey.client.set(stream, "not a stream")
    run = schedules.trigger("job")
    project.wait_for_records("ran", 2)
    valkey.client.delete(stream)
    assert schedules.wait(run).success
