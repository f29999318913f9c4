"""Run-time schedules, pauses and reports on each database, with the time given as an argument."""

from datetime import timedelta
from itertools import count

import pytest
from celery import Celery

from beatqueue.schedule.api.specs import Specs
from beatqueue.schedule.clock import DAY, HOUR, MINUTE, NEVER, SECOND, to_datetime
from beatqueue.schedule.errors import InvalidSchedule
from beatqueue.schedule.names import schedule_key
from beatqueue.schedule.reports import Report, RunState
from beatqueue.schedule.store import history, sweep
from beatqueue.schedule.store.steering import Steering
from beatqueue.telemetry import hooks
from tests.schedule.test_store import MIDNIGHT, START, Beat, entry, whole_batches  # noqa: F401

KEY = schedule_key("shop", "a")
FIRST = MIDNIGHT + MINUTE


def steer(store, now):
    return Steering(store, "shop", "ada", now)


def upsert(store, now=START, **spec):
    job = Specs(Celery(set_as_current=False)).job({"id": "a", "task": "work", **spec})
    return steer(store, now).upsert({KEY: job}, now - 30 * DAY)


def minutes_sent(beat, *minutes):
    return [
        (slot - MIDNIGHT) / MINUTE for at in minutes for _, slot in beat.send(MIDNIGHT + int(at * MINUTE))
    ]


@pytest.fixture
def tell(store):
    serials = count(1)

    def tell(state, slot=FIRST, **details):
        report = Report(KEY, slot, state, slot + 3 * SECOND, serial=next(serials), **details)
        history.apply(store, "shop", [report])
        return report

    return tell


def test_a_run_and_its_counters_are_written_once_however_often_they_are_told(store, tell):
    Beat(store, {"a": entry()}).send(FIRST)
    reports = [tell(RunState.RUNNING, attempt=1, started_at=FIRST + SECOND, worker="w1")]
    assert store.schedules()["a"].running_slot == FIRST
    log = ["naïve 🐝 '%s' \\", "x" * 70_000]
    reports += [tell(RunState.FAILED, attempt=1, started_at=FIRST + SECOND, error="Boom 💥", log=log)]
    history.apply(store, "shop", reports)
    [run], row = store.runs("a"), store.schedules()["a"]
    assert (run.state, run.reason, run.awaited_since) == ("failed", "Boom 💥", None)
    assert "🐝" in run.log and len(run.log) > 70_000
    assert (row.total_runs, row.total_failures, row.running_slot) == (1, 1, None)
    assert (row.latest_duration, row.latest_error, row.failing_since) == (
        2 * SECOND,
        "Boom 💥",
        FIRST + SECOND,
    )


def test_the_word_of_the_process_that_ran_it_corrects_a_loss_and_is_not_undone_by_one(store, tell):
    Beat(store, {"a": entry()}).send(FIRST)
    tell(RunState.LOST, error="gone")
    assert store.schedules()["a"].total_failures == 1
    tell(RunState.SUCCEEDED, attempt=2, started_at=FIRST)
    tell(RunState.LOST, error="gone")
    tell(RunState.RETRYING, attempt=1, started_at=FIRST)
    row = store.schedules()["a"]
    assert (store.runs("a")[0].state, row.total_failures, row.failing_since) == ("succeeded", 0, None)


def test_slots_that_were_sent_without_the_database_are_not_missed_or_sent_again(store, tell):
    beat = Beat(store, {"a": entry()})
    tell(RunState.SENT, FIRST + 2 * MINUTE)
    tell(RunState.SUCCEEDED, FIRST + 3 * MINUTE, attempt=1)
    assert minutes_sent(beat, 4.5, 5) == [5]
    assert [run.state for run in store.runs("a")] == ["missed", "sent", "succeeded", "sent"]
    assert (store.runs("a")[0].missed_through, store.schedules()["a"].total_runs) == (FIRST + MINUTE, 3)


def test_counters_outlive_the_sweep_and_a_late_report_brings_no_run_back(store, tell):
    beat = Beat(store, {"a": entry()})
    beat.send(FIRST)
    tell(RunState.FAILED, attempt=1, error="Boom")
    sweep.sweep_runs(beat.replica, START + DAY)
    tell(RunState.FAILED, attempt=1, error="Boom")
    row = store.schedules()["a"]
    assert (store.runs("a"), row.total_runs, row.total_failures, row.latest_error) == ([], 1, 1, "Boom")


def test_a_pause_outlives_deploys_and_its_slots_are_not_run_later(store):
    Beat(store, {"a": entry(), "b": entry(0, 9)})
    steer(store, START).override("a", False)
    Beat(store, {"b": entry(0, 9)}, START + MINUTE)
    beat = Beat(store, {"a": entry(args=[1])}, START + 2 * MINUTE)
    assert minutes_sent(beat, 3) == []
    assert (store.schedules()["a"].overridden_by, store.schedules()["a"].overridden_at) == ("ada", START)
    steer(store, START + 5 * MINUTE).override("a", True)
    assert minutes_sent(beat, 5.5, 6) == [6]
    assert len(store.runs("a")) == 1


def test_start_end_and_limit_bound_a_schedule(store):
    beat = Beat(store, {})
    start = to_datetime(START + 2 * MINUTE - SECOND)
    upsert(store, every="1m", start=start, limit=2)
    assert minutes_sent(beat, 1, 2, 3, 4) == [2, 3]
    assert store.schedules()["a"].next_slot == NEVER
    assert upsert(store, MIDNIGHT + 4 * MINUTE, every="1m", start=start, limit=2) == 0
    upsert(store, MIDNIGHT + 4 * MINUTE, every="1m", start=start, end=start + timedelta(minutes=4))
    assert minutes_sent(beat, 5, 6, 7) == [5, 6]


def test_a_one_off_runs_once_however_late_and_however_often_it_is_upserted(store):
    beat = Beat(store, {})
    upsert(store, at=to_datetime(MIDNIGHT))
    assert minutes_sent(beat, 600) == [0]
    upsert(store, START + DAY, at=to_datetime(MIDNIGHT), args=[1])
    assert beat.send(START + 2 * DAY) == []


def test_a_one_off_that_is_moved_or_made_again_runs_or_is_refused(store):
    beat = Beat(store, {})
    upsert(store, at=to_datetime(MIDNIGHT))
    assert minutes_sent(beat, 1) == [0]
    with pytest.raises(InvalidSchedule, match="already had a slot at 2027-01-04T00:00:00"):
        upsert(store, START + HOUR, at=to_datetime(MIDNIGHT - MINUTE), args=[1])
    steer(store, START + HOUR).remove("a")
    with pytest.raises(InvalidSchedule, match="a later instant, or another id"):
        upsert(store, START + HOUR, at=to_datetime(MIDNIGHT))
    upsert(store, START + HOUR, at=to_datetime(FIRST))
    assert minutes_sent(beat, 61) == [1]


def test_removing_and_retiring_record_and_count_the_slots_that_had_passed(store, monkeypatch):
    counted = []
    monkeypatch.setattr(type(hooks.observer), "slots_missed", lambda _, series: counted.extend(series))
    Beat(store, {"b": entry()})
    upsert(store, cron="* * * * *")
    steer(store, START + HOUR).remove("a")
    Beat(store, {}, START + HOUR)
    for name in "ab":
        [run] = store.runs(name)
        assert (run.state, run.slot, run.missed_through) == ("missed", FIRST, MIDNIGHT + HOUR)
    assert [(task, *slots) for task, _, *slots in counted] == [("work", FIRST, MIDNIGHT + HOUR)] * 2


@pytest.mark.parametrize(
    ("spec", "is_deleted"),
    [
        ({"at": to_datetime(FIRST)}, True),
        ({"cron": "* * * * *", "end": to_datetime(FIRST)}, True),
        ({"cron": "* * * * *", "limit": 1}, False),
    ],
)
def test_a_finished_schedule_goes_with_its_history_and_the_same_upsert_does_not_repeat_it(
    store, tell, spec, is_deleted
):
    beat, forgotten = Beat(store, {}), []
    upsert(store, **spec)
    assert minutes_sent(beat, 1) == [1]
    tell(RunState.SUCCEEDED, attempt=1)
    sweep.sweep_finished(beat.replica, START + DAY, forgotten.extend)
    assert forgotten == []
    sweep.sweep_runs(beat.replica, START + DAY)
    sweep.sweep_finished(beat.replica, START + DAY, forgotten.extend)
    assert (forgotten, list(store.schedules())) == (([KEY], []) if is_deleted else ([], ["a"]))
    upsert(store, START + 31 * DAY, **spec)
    assert beat.send(START + 32 * DAY) == []
    assert [run.state for run in store.runs("a")] == (["missed"] if "at" in spec else [])


@pytest.mark.parametrize(
    ("catch_up", "hours"), [("off", []), ("10m", []), ("1h", [5]), ("latest", [5]), ("all:3", [3, 4, 5])]
)
def test_catching_up(store, catch_up, hours):
    beat = Beat(store, {})
    upsert(store, cron="@hourly", catch_up=catch_up)
    assert minutes_sent(beat, 5.5 * 60) == [hour * 60 for hour in hours]
    missed = store.runs("a")[0]
    assert (missed.state, missed.missed_through) == ("missed", MIDNIGHT + (5 - len(hours)) * HOUR)


def test_a_job_that_must_not_overlap_makes_up_its_slots_one_after_another(store, tell):
    beat = Beat(store, {})
    upsert(store, cron="@hourly", catch_up="all", overlap=False)
    assert [claim.slot for claim in beat.claim(START + 2 * HOUR + MINUTE)] == [MIDNIGHT + HOUR]
    assert minutes_sent(beat, 122) == []
    tell(RunState.SUCCEEDED, MIDNIGHT + HOUR, attempt=1)
    assert minutes_sent(beat, 123, 124, 180) == [120, 180]


def test_a_wait_for_the_broker_makes_a_slot_late_and_not_missed(store):
    beat = Beat(store, {})
    upsert(store, cron="@hourly", catch_up=False)
    assert [claim.slot for claim in beat.claim(START + 70 * MINUTE, waited=20 * MINUTE)] == [MIDNIGHT + HOUR]


def test_an_edit_moves_no_other_schedule_and_makes_no_replica_deploy_again(store):
    beat = Beat(store, {"b": entry(0), "c": {"task": "work", "schedule": 60}})

    def others():
        with store.read() as connection:
            return store.schedules()["b"], store.schedules()["c"], beat.replica.fleet(connection, START)

    before = others()
    upsert(store, cron="0 18 * * *")
    upsert(store, MIDNIGHT + 15 * HOUR, cron="0 9 * * *")
    assert (others(), store.schedules()["a"].next_slot) == (before, MIDNIGHT + DAY + 9 * HOUR)
