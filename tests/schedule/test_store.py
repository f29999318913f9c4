"""The store on each database, with the time given as an argument."""

from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from threading import Barrier

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from celery import Celery
from celery.schedules import crontab
from sqlalchemy import delete, func, inspect, select, text, update

from beatqueue.schedule.clock import DAY, HOUR, MINUTE, SECOND, to_instant
from beatqueue.schedule.declarations import Declarations
from beatqueue.schedule.errors import DatabaseAway, NewerSchema
from beatqueue.schedule.store import outcomes, schema, sweep, tables
from beatqueue.schedule.store.claims import HOLD, ask_again, claim_asked, claim_due
from beatqueue.schedule.store.deploys import deploy
from beatqueue.schedule.store.manifests import DEAD_MANIFESTS_KEPT
from beatqueue.schedule.store.outcomes import GIVE_UP_AFTER, Outcomes
from beatqueue.schedule.store.replicas import DEAD_AFTER, Replica
from beatqueue.testing.waiting import wait_for
from tests.support.postgres import shared_postgres

MIDNIGHT = to_instant(datetime(2027, 1, 4, tzinfo=UTC))
START = MIDNIGHT + SECOND


@pytest.fixture(autouse=True)
def whole_batches(monkeypatch):
    """However busy the machine is."""
    monkeypatch.setattr("beatqueue.schedule.store.claims.PLANNING_TIME", HOUR)


def entry(*when, **more):
    return {"task": "work", "schedule": crontab(*when), **more}


class Beat:
    """One replica's dealings with the store."""

    def __init__(self, store, entries, now=START, namespace="shop", deadline=None):
        app = Celery(set_as_current=False)
        app.conf.beat_cron_starting_deadline = deadline
        self.code = Declarations(app, namespace, entries)
        self.replica = Replica(store, namespace)
        self.started = now
        schema.identity(store, namespace)
        self.deploy(now)

    def deploy(self, now):
        deploy(self.replica, self.code, self.started, now)

    def batch(self, now, limit=1000, floor=0, waited=0):
        return claim_due(self.replica, self.code.job_to_claim, now, floor, limit, waited=waited)

    def claim(self, now, **options):
        return self.batch(now, **options).claims

    def send(self, now, **options):
        claims = self.claim(now, **options)
        outcomes.record(self.replica, Outcomes(sent=claims), now)
        return sorted((claim.job.id, claim.slot) for claim in claims)

    def take_over(self, now, from_live=True):
        find = self.code.job_to_resend
        return outcomes.take_over(self.replica, find, now, 100, from_live=from_live, from_dead=True)


def test_the_migrations_add_up_to_the_tables(store):
    assert ScriptDirectory(schema.MIGRATIONS).get_heads() == [tables.REVISION]
    with store.read() as connection:
        context = MigrationContext.configure(connection, opts={"version_table": tables.VERSION_TABLE})
        assert compare_metadata(context, tables.metadata) == []


def test_a_newer_schema_is_left_untouched(open_store, any_url):
    schema.migrate(store := open_store(any_url))
    store.change(text(f"UPDATE {tables.VERSION_TABLE} SET version_num = '9999'"))
    store.change(text("DROP TABLE beatqueue_manifests"))
    with pytest.raises(NewerSchema, match=r"schema 9999, which is newer.*Upgrade beatqueue"):
        schema.migrate(store)
    assert store.rows(text(f"SELECT * FROM {tables.VERSION_TABLE}")) == [("9999",)]
    with store.read() as connection:
        assert not inspect(connection).has_table("beatqueue_manifests")


def test_a_slot_is_claimed_once_and_never_early(store):
    first, second = Beat(store, {"a": entry()}), Beat(store, {"a": entry()})
    assert first.send(MIDNIGHT + MINUTE - 1) == []
    assert second.send(MIDNIGHT + MINUTE) == [("a", MIDNIGHT + MINUTE)]
    assert first.send(MIDNIGHT + MINUTE) == []


def test_replicas_that_race_share_the_slots_between_them(store):
    beats = [Beat(store, {f"job{number}": entry() for number in range(300)}) for _ in range(4)]
    together = Barrier(len(beats))

    def drain(beat):
        together.wait()
        return [slot for batch in iter(lambda: beat.send(MIDNIGHT + MINUTE, limit=7), []) for slot in batch]

    with ThreadPoolExecutor(len(beats)) as pool:
        sent = [slot for share in pool.map(drain, beats) for slot in share]
    assert len(sent) == len(set(sent)) == 300


def test_a_batch_that_is_slow_to_plan_ends_early_and_loses_nothing(store, monkeypatch):
    monkeypatch.setattr("beatqueue.schedule.store.claims.PLANNING_TIME", -1)
    beat = Beat(store, {"a": entry(), "b": entry()})
    batches = [beat.batch(MIDNIGHT + MINUTE) for _ in range(3)]
    assert [(len(batch.claims), batch.is_full) for batch in batches] == [(1, True), (1, True), (0, False)]


def test_after_an_outage_the_latest_slot_runs_and_the_rest_are_recorded(store):
    Beat(store, {"a": entry(0)})
    later = MIDNIGHT + 5 * HOUR + 40 * MINUTE
    assert Beat(store, {"a": entry(0)}, later).send(later) == [("a", MIDNIGHT + 5 * HOUR)]
    assert [(run.state, run.slot, run.missed_through) for run in store.runs("a")] == [
        ("missed", MIDNIGHT + HOUR, MIDNIGHT + 4 * HOUR),
        ("sent", MIDNIGHT + 5 * HOUR, None),
    ]


def test_the_starting_deadline_holds_back_late_crontabs_and_not_intervals(store):
    entries = {"late": entry(0), "in time": entry(35), "interval": {"task": "work", "schedule": 3600}}
    beat = Beat(store, entries, deadline=600)
    assert [name for name, _ in beat.send(MIDNIGHT + 5 * HOUR + 40 * MINUTE)] == ["in time", "interval"]
    assert [(run.state, run.missed_through) for run in store.runs("late")] == [
        ("missed", MIDNIGHT + 5 * HOUR)
    ]


def test_a_first_start_sends_nothing_for_slots_before_it(store):
    assert Beat(store, {"a": entry(), "b": entry(0, 0)}).send(START) == []


def test_an_entry_that_gives_an_old_last_run_is_due_at_once(store):
    beat = Beat(store, {"a": entry(0, 0, last_run_at=datetime(2020, 1, 1, tzinfo=UTC))})
    assert beat.send(START + HOUR) == [("a", MIDNIGHT)]


def test_an_unchanged_deploy_writes_no_schedule(store):
    def entries():
        return {"a": entry(), "b": {"task": "work", "schedule": 5, "args": [object(), datetime.now(UTC)]}}

    Beat(store, entries())
    before = store.schedules(), store.rows(select(tables.namespaces)), store.rows(select(tables.manifests))
    Beat(store, entries(), START + DAY)
    after = store.schedules(), store.rows(select(tables.namespaces)), store.rows(select(tables.manifests))
    assert after == before


def test_moving_a_job_to_an_earlier_hour_waits_for_tomorrow(store):
    Beat(store, {"a": entry(0, 18)})
    moved = Beat(store, {"a": entry(0, 9)}, MIDNIGHT + 15 * HOUR)
    assert moved.send(MIDNIGHT + 19 * HOUR) == []
    assert moved.send(MIDNIGHT + DAY + 9 * HOUR) == [("a", MIDNIGHT + DAY + 9 * HOUR)]


def test_slots_that_passed_before_a_job_was_moved_are_recorded(store):
    Beat(store, {"a": entry(0)})
    assert Beat(store, {"a": entry(30)}, START + 3 * HOUR).send(START + 3 * HOUR) == []
    [run] = store.runs("a")
    assert (run.state, run.slot, run.missed_through) == ("missed", MIDNIGHT + HOUR, MIDNIGHT + 3 * HOUR)


def test_new_arguments_keep_the_slot_that_fell_during_the_deploy(store):
    Beat(store, {"a": entry(0, args=[1])})
    [claim] = Beat(store, {"a": entry(0, args=[2])}, START + HOUR).claim(START + HOUR)
    assert (claim.slot, claim.job.args) == (MIDNIGHT + HOUR, (2,))


def test_a_schedule_retires_with_its_last_replica_and_returns_on_rollback(store):
    def running():
        return sorted(name for name, row in store.schedules().items() if row.next_slot is not None)

    old = Beat(store, {"a": entry(), "b": entry()})
    new = Beat(store, {"a": entry(), "c": entry()}, START + SECOND)
    assert running() == ["a", "b", "c"]
    old.replica.leave()
    new.deploy(START + 2 * SECOND)
    assert running() == ["a", "c"]
    back = Beat(store, {"a": entry(), "b": entry()}, START + HOUR)
    assert running() == ["a", "b"]
    assert back.send(START + HOUR) == [("a", MIDNIGHT + HOUR)]
    assert store.schedules()["b"].next_slot == MIDNIGHT + HOUR + MINUTE


def test_the_definition_first_seen_latest_wins_though_older_code_keeps_restarting(store):
    def minute():
        return (store.schedules()["a"].next_slot - MIDNIGHT) // MINUTE

    Beat(store, {"a": entry(10)})
    new = Beat(store, {"a": entry(20)}, START + SECOND)
    for restart in range(2, 2 * DEAD_MANIFESTS_KEPT):
        now = START + restart * DEAD_AFTER
        new.replica.beat(now)
        # Each restart also draws a new minute for another entry, so that it looks like new code.
        old = Beat(store, {"a": entry(10), "random": entry(restart)}, now)
        assert minute() == 20
    assert store.rows(select(func.count()).select_from(tables.manifests)) == [(DEAD_MANIFESTS_KEPT + 2,)]
    old.deploy(now + DEAD_AFTER)
    assert minute() == 10


def test_replicas_that_each_chose_a_minute_send_one_run_an_hour(store):
    beats = [Beat(store, {"a": entry(minute)}, START + minute) for minute in (7, 41, 23)]
    sent = [slot for minute in range(120) for slot in beats[minute % 3].send(START + minute * MINUTE)]
    assert sent == [("a", MIDNIGHT + 41 * MINUTE), ("a", MIDNIGHT + HOUR + 41 * MINUTE)]


def test_a_replica_leaves_alone_what_only_other_code_can_send(store):
    old = Beat(store, {"renamed": entry(), "object": entry(args=[1])})
    entries = {"added": entry(), "renamed": entry(task="other"), "object": entry(args=[object()])}
    new = Beat(store, entries, START + SECOND)
    assert old.send(MIDNIGHT + MINUTE) == []
    assert len(new.send(MIDNIGHT + MINUTE)) == 3


def test_apps_share_a_database_without_meeting(store):
    shop, blog = Beat(store, {"a": entry(), "b": entry()}), Beat(store, {"a": entry()}, namespace="blog")
    assert len(blog.claim(MIDNIGHT + MINUTE)) == 1
    assert shop.take_over(MIDNIGHT + HOUR) == []
    assert len(shop.send(MIDNIGHT + MINUTE)) == 2


def test_a_row_that_is_not_from_code_outlives_deploys_and_a_broken_one_stops_nothing(store):
    Beat(store, {"made": entry(args=[1]), "broken": entry(), "zone": entry()})
    rows = update(tables.schedules)
    store.change(rows.values(fingerprint=None))
    store.change(rows.where(tables.schedules.c.id == "broken").values(definition="{"))
    store.change(rows.where(tables.schedules.c.id == "zone").values(trigger='{"kind":"cron","zone":"Mars"}'))
    [claim] = Beat(store, {}, START + 9 * SECOND).claim(MIDNIGHT + MINUTE)
    assert (claim.job.id, claim.job.args) == ("made", [1])
    assert "truncated" in store.schedules()["broken"].refusal
    assert "Mars" in store.schedules()["zone"].refusal


def test_an_id_of_any_length_or_content_stays_text(store):
    names = [
        "x'); DROP TABLE beatqueue_runs; -- %s ? :a",
        "é\0\udc80",
        "".join(map(str, range(5000))),
        "A",
        "a",
    ]
    beat = Beat(store, {name: entry(args=[name]) for name in names})
    assert sorted(claim.job.args[0] for claim in beat.claim(MIDNIGHT + MINUTE)) == sorted(names)


def test_an_unmarked_claim_is_taken_over_once_its_hold_ends(store):
    dead, other = Beat(store, {"a": entry()}), Beat(store, {"a": entry()})
    now = MIDNIGHT + MINUTE
    dead.claim(now)
    assert other.take_over(now + HOLD - 1) == []
    [claim] = other.take_over(now + HOLD)
    assert (claim.slot, claim.settled) == (now, now - 1)
    outcomes.record(other.replica, Outcomes(sent=[claim]), now + HOLD)
    outcomes.record(dead.replica, Outcomes(put_off=[(claim, now)]), now + HOLD)
    assert other.take_over(now + HOUR) == []


def test_where_a_repeat_would_land_a_live_replica_keeps_its_claim(store):
    slow, other = Beat(store, {"a": entry()}), Beat(store, {"a": entry()})
    slow.claim(MIDNIGHT + MINUTE)
    slow.replica.beat(MIDNIGHT + HOUR)
    assert other.take_over(MIDNIGHT + HOUR + SECOND, from_live=False) == []
    assert len(other.take_over(MIDNIGHT + HOUR + DEAD_AFTER, from_live=False)) == 1


def test_nothing_is_called_settled_past_a_claim_that_is_not_marked(store):
    beat = Beat(store, {"a": entry()})
    [first], [second] = beat.claim(MIDNIGHT + MINUTE), beat.claim(MIDNIGHT + 2 * MINUTE)
    assert second.settled < first.slot
    outcomes.record(beat.replica, Outcomes(sent=[first, second]), second.slot)
    assert beat.claim(MIDNIGHT + 3 * MINUTE)[0].settled >= second.slot


def test_a_claim_that_no_replica_can_build_is_recorded_as_lost(store):
    Beat(store, {"a": entry(args=[object()])}).claim(MIDNIGHT + MINUTE)
    assert Beat(store, {}, START + MINUTE).take_over(START + MINUTE + GIVE_UP_AFTER) == []
    assert [run.state for run in store.runs("a")] == ["lost"]


def test_a_slot_whose_run_exists_is_not_claimed_again_when_its_schedule_is_made_anew(store):
    assert len(Beat(store, {"a": entry()}).send(MIDNIGHT + MINUTE)) == 1
    store.change(delete(tables.schedules))
    assert Beat(store, {"a": entry(), "b": entry()}).send(START + MINUTE) == [("b", MIDNIGHT + MINUTE)]


def test_slots_that_another_database_sent_are_passed_over(store):
    beat = Beat(store, {"a": entry(0)})
    assert beat.send(START + HOUR, floor=START + HOUR) == []
    assert store.schedules()["a"].next_slot == MIDNIGHT + 2 * HOUR


def test_of_replicas_told_that_a_schedule_is_due_one_claims_it(store):
    asked = {"a": {"task": "work", "schedule": crontab(nowfun=datetime.now)}}
    slow, quick = Beat(store, asked), Beat(store, asked)
    [slow_question] = slow.batch(START).to_ask
    assert quick.batch(START).to_ask == []
    [quick_question] = quick.batch(START + HOLD).to_ask
    assert len(claim_asked(quick.replica, *quick_question, "2027-01-04", START + HOUR, START + HOLD)) == 1
    assert claim_asked(slow.replica, *slow_question, "2027-01-04", START + DAY, START + MINUTE) == []
    ask_again(slow.replica, slow_question[0], None, START)
    assert store.schedules()["a"].next_slot == START + HOUR


def test_old_runs_are_swept_in_batches_and_their_slots_stay_taken(store, monkeypatch):
    monkeypatch.setattr(sweep, "BATCH_ROWS", 2)
    beat = Beat(store, {"a": entry()})
    beat.claim(MIDNIGHT + MINUTE)
    for minute in range(2, 6):
        beat.send(MIDNIGHT + minute * MINUTE)
    assert [sweep.sweep_runs(beat.replica, MIDNIGHT + 5 * MINUTE) for _ in range(2)] == [True, False]
    assert [run.state for run in store.runs("a")] == ["claimed", "sent"]
    store.change(update(tables.schedules).values(next_slot=MIDNIGHT + 3 * MINUTE))
    assert beat.send(MIDNIGHT + 3 * MINUTE) == []


def test_a_long_retired_schedule_is_deleted_and_forgotten(store):
    Beat(store, {"a": entry(), "b": entry()})
    beat = Beat(store, {"a": entry()}, START + HOUR)
    key, forgotten = store.schedules()["b"].key, []
    sweep.sweep_retired(beat.replica, START + HOUR, forgotten.extend)
    assert forgotten == []
    sweep.sweep_retired(beat.replica, START + DAY, forgotten.extend)
    assert (forgotten, list(store.schedules())) == ([key], ["a"])


def test_postgres_frees_the_rows_of_a_replica_that_froze_while_claiming(open_store):
    store = open_store(shared_postgres().create_database())
    schema.migrate(store)
    other = Beat(store, {"a": entry()})
    with pytest.raises(DatabaseAway), store.write() as frozen:
        frozen.execute(select(tables.schedules).with_for_update())
        sent = wait_for(lambda: other.send(MIDNIGHT + MINUTE))
    assert sent == [("a", MIDNIGHT + MINUTE)]
