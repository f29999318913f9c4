"""The database away, with schedulers in this process."""

import os
import signal
from itertools import pairwise

import pytest
from msgspec.structs import replace
from sqlalchemy import text

from beatqueue import cron
from beatqueue.broker import run_reports
from beatqueue.broker.run_reports import RunReports
from beatqueue.schedule.clock import SECOND, wall_time
from beatqueue.schedule.errors import DatabaseAway
from beatqueue.schedule.liveness import last_tick
from beatqueue.schedule.names import RunId
from beatqueue.schedule.reports import Report, RunState, encode_report
from beatqueue.schedule.store import database
from beatqueue.testing.waiting import wait_for
from tests.support.postgres import PASSWORD, shared_postgres

ENTRIES = {name: {"task": name, "schedule": 0.1} for name in ("on", "paused")}


def test_code_keeps_firing_once_by_the_last_known_pauses_and_history_catches_up(
    beats, inbox, open_schedules, tmp_path, monkeypatch
):
    monkeypatch.setattr("beatqueue.schedule.api.access.BELIEVE_AWAY_SECONDS", 0)
    postgres, probe = shared_postgres(), tmp_path / "alive"
    settings = {"beatqueue_database_url": postgres.create_database(), "beatqueue_liveness_file": probe}
    schedules = open_schedules(beats.add(ENTRIES, **settings).app)
    schedules.pause("paused")
    schedules.upsert("made", "made", cron="0 0 29 2 *")
    beats.run_until(lambda: inbox.all("on"))
    postgres.stop()
    try:
        # This one has never seen the database, and nor has this reader.
        fresh = open_schedules(beats.add(ENTRIES, **settings).app)
        wanted = len(inbox.all()) + 8
        beats.run_until(lambda: len(inbox.all()) > wanted and last_tick(probe).database_problem)

        page, health = schedules.all(), fresh.health()
        assert (page.degraded, [one.id for one in page]) == (True, ["made", "on", "paused"])
        assert [(one.state, one.degraded) for one in fresh.all()] == [("idle", True), ("paused", True)]
        assert health.has_live_scheduler and PASSWORD not in health.database_problem
        runs = fresh.history("on")
        assert (runs.degraded, runs[0].id) == (True, inbox.all()[-1].id)
        for unanswerable in (lambda: fresh.resume("paused"), lambda: fresh.get("made"), fresh.changes):
            with pytest.raises(DatabaseAway):
                unanswerable()
        manual = fresh.trigger("paused")
    finally:
        postgres.start()
    beats.run_until(lambda: not last_tick(probe).database_problem and not schedules.history("on").degraded)

    sent = [run.id for run in schedules.history("on", 1000) if run.outcome != "missed"]
    assert sent[::-1] == [message.id for message in inbox.all("on")]
    assert schedules["on"].total_runs == len(sent)
    assert (
        [run.id for run in schedules.history("paused")] == [m.id for m in inbox.all("paused")] == [manual.id]
    )


def test_replicas_that_disagree_on_a_schedule_do_not_both_send_it(beats, inbox, tmp_path):
    for every in (0.1, 0.137):
        entries = {"a": {"task": str(every), "schedule": every}, "b": {"task": "b", "schedule": 0.1}}
        beats.add(entries, beatqueue_database_url=f"sqlite:///{tmp_path}/missing/beatqueue.sqlite3")
    beats.run_until(lambda: len(inbox.all("b")) > 6)
    assert len({sent.task for sent in inbox.all()} - {"b"}) == 1
    assert len(inbox.slots("b")) == len(set(inbox.slots("b")))


def without_database(tmp_path):
    return {"beatqueue_database_url": f"sqlite:///{tmp_path}/missing/beatqueue.sqlite3"}


def test_a_schedule_with_new_times_fires_once_the_old_code_has_stopped(beats, inbox, tmp_path):
    old = beats.add({"a": {"task": "old", "schedule": 0.1}}, **without_database(tmp_path))
    beats.run_until(inbox.all)
    for other in "bc":
        entries = {"a": {"task": "new", "schedule": 0.137}, other: {"task": other, "schedule": 0.1}}
        beats.add(entries, **without_database(tmp_path))
    beats.run_until(lambda: len(inbox.all("b")) > 3)
    assert inbox.all("new") == []
    beats.remove(old)
    beats.run_until(lambda: len(inbox.all("new")) > 2)
    assert len(inbox.slots("new")) == len(set(inbox.slots("new")))


@pytest.mark.parametrize("overlap", [True, False])
def test_a_restart_without_the_database_makes_up_missed_slots(
    beats, inbox, valkey, isolated, tmp_path, overlap
):
    def finish_runs():
        for key in valkey.client.keys("*:locks"):
            valkey.client.delete(key)

    cron("@every 0.5s", id="a", catch_up="all", overlap=overlap)(lambda: None)
    first = beats.add({})
    beats.run_until(inbox.all)
    beats.remove(first)
    finish_runs()
    sent = len(inbox.all())
    wait_for(lambda: wall_time() > inbox.slots()[-1] + 4 * SECOND)
    beats.add({}, **without_database(tmp_path))
    beats.run_until(lambda: len(inbox.all()) > sent)
    assert overlap or len(inbox.all()) == sent + 1
    beats.run_until(lambda: finish_runs() or len(inbox.all()) > sent + 3)
    assert {later - slot for slot, later in pairwise(inbox.slots()[sent - 1 : sent + 3])} == {SECOND // 2}


def test_a_database_that_freezes_counts_as_away(open_store, monkeypatch):
    monkeypatch.setattr(database, "SILENCE_SECONDS", 1)
    store = open_store(shared_postgres().create_database())
    [(backend,)] = store.rows(text("SELECT pg_backend_pid()"))
    os.kill(backend, signal.SIGSTOP)
    try:
        with pytest.raises(DatabaseAway, match="no answer"):
            store.now()
    finally:
        os.kill(backend, signal.SIGCONT)
    assert store.now() > 0


def test_the_report_stream_is_bounded_and_keeps_what_is_unsettled(beats, valkey, monkeypatch):
    monkeypatch.setattr(run_reports, "MOST_WAITING", {"most": 300, "most_bytes": 2000})
    monkeypatch.setattr(run_reports, "MOST_KEPT", {"most": 2, "most_bytes": 2000})
    stream = RunReports(beats.add({}).app.connection_for_write().transport.server, "shop")
    stream.add([b"%03d" % number for number in range(500)])
    waiting = stream.unsettled(1000)
    assert (len(waiting), waiting[0][1]) == (300, b"200")
    stream.settle(waiting[-6][0])
    stream.settle(waiting[0][0])
    assert stream.unsettled(1000) == stream.latest(1000) == waiting[-5:]
    stream.add([b"x" * 900] * 3)
    assert len(stream.latest(1000)) == 2


def test_rubbish_on_the_report_stream_stops_neither_slots_nor_history(
    beats, inbox, valkey, open_schedules, url, caplog
):
    app = beats.add({"a": ENTRIES["on"]}, beatqueue_database_url=url).app
    stream = RunReports(app.connection_for_write().transport.server, "shop")
    stream.add([b"{"])
    [key] = valkey.client.keys("*:reports:*")
    valkey.client.set(key, "not a stream")
    first = beats.run_until(inbox.all)[0]
    assert "History cannot be kept" in caplog.text
    valkey.client.delete(key)
    run = RunId.parse(first.id)
    odd = Report(run.key, run.slot, RunState.FAILED, run.slot, attempt=1, error="a\0b", log=[])
    stream.add([b"{", encode_report(replace(odd, attempt=2**40)), encode_report(odd)])
    assert open_schedules(app).run(first.id).error == r"a\0b"
