"""`beatqueue schedules`, `beatqueue db`, and what `doctor` says of schedules."""

import pytest

from beatqueue import Scheduler
from tests.support.cli import run, run_json, spawn

SOURCE = """
    from beatqueue import cron

    @cron("0 3 * * *", timezone="Europe/Lisbon", name="\\x1b[31mRed")
    def nightly(ctx):
        ctx.log("swept")
        return 7

    @cron("0 3 * * monkey")
    def bad(ctx): ...
"""


@pytest.fixture
def shop(isolated, project, tmp_path):
    settings = {"beatqueue_liveness_file": str(tmp_path / "alive"), "beat_scheduler": "beatqueue:Scheduler"}
    return project.define(SOURCE, beatqueue_database_url=f"sqlite:///{tmp_path}/db", **settings)


def test_schedules_are_made_steered_and_removed(shop):
    options = ("--cron", "0 9 * * MON", "--tz", "Asia/Tokyo", "--args", "[1]", "--start", "2040-01-01")
    assert "has no task 'work'" in run("schedules", "upsert", "weekly", "work", *options).stderr
    assert run_json("schedules", "preview", "weekly", "-n", "1") == ["2040-01-02T09:00:00+09:00"]
    assert "Did you mean 'weekly'" in run("schedules", "pause", "nightly", "week", exits=1).stderr
    assert run("schedules", "pause", "weekly", "--by", "ada").stdout == "weekly is paused.\n"
    assert [(one["id"], one["state"]) for one in run_json("schedules", "list")] == [
        ("nightly", "idle"),
        ("weekly", "paused"),
    ]
    assert "paused by ada at" in run("schedules", "show", "weekly").stdout
    assert "\\x1b[31mRed" in run("schedules", "show", "nightly").stdout
    listing = run("schedules", "list", "night")
    assert "weekly" not in listing.stdout
    assert "day of week 'monkey'" in listing.stderr and "No scheduler is running" in listing.stderr
    run("schedules", "remove", "weekly", answer="n\n", exits=1)
    run("schedules", "remove", "weekly", "--yes")
    assert [one["action"] for one in run_json("schedules", "changes")] == ["remove", "pause", "upsert"]


def test_a_trigger_waits_and_its_run_is_in_the_history(shop, project):
    assert "is still sent" in run("schedules", "trigger", "nightly", "--timeout", "10ms", exits=1).stderr
    assert "has not finished" in run("schedules", "trigger", "nightly", exits=1).stderr
    project.worker().wait_for_output("succeeded")
    assert "swept" in run("schedules", "trigger", "nightly", "--wait").stdout
    runs = run_json("schedules", "history", "nightly")
    assert [(one["outcome"], one["result"]) for one in runs] == [("succeeded", 7)] * 2
    assert "swept" in run("schedules", "show", runs[1]["id"]).stdout
    assert runs[0]["id"] in run("schedules", "history", "nightly", "--outcome", "succeeded").stdout


def test_listing_the_code_and_previewing_need_no_broker_or_database(project, valkey, tmp_path):
    project.write(SOURCE, beatqueue_database_url=f"sqlite:///{tmp_path}/missing/db")
    valkey.process.stop()
    listing = spawn(tmp_path, "-A", "shop", "schedules", "list", "--declared")
    assert "nightly" in listing.stdout and "'bad' is refused" in listing.stderr
    preview = spawn(
        tmp_path, "schedules", "preview", "30 2 * * *", "--tz", "Europe/Paris", "--after", "2027-03-28"
    )
    assert "Sun 2027-03-28 03:00:00+02:00" in preview.stdout


def test_doctor_fails_on_a_refused_job(shop):
    assert "Schedule 'bad' is refused" in run("doctor", exits=1).stdout


def test_the_probe_follows_the_schedulers_ticks(shop):
    assert "No scheduler has completed a tick" in run("schedules", "alive", exits=1).stderr
    scheduler = Scheduler(shop.app)
    scheduler.tick()
    run("schedules", "alive")
    assert "last tick was" in run("schedules", "alive", "--max-age", "0", exits=1).stderr
    scheduler.close()
    run("schedules", "alive", exits=1)


def test_db_upgrade_migrates_or_prints_the_sql(shop, tmp_path):
    assert "CREATE TABLE IF NOT EXISTS beatqueue_runs" in run("db", "upgrade", "--sql").stdout
    assert not (tmp_path / "db").exists()
    assert "now has schema 0001" in run("db", "upgrade").stdout
    assert "already has schema 0001" in run("db", "upgrade").stdout
