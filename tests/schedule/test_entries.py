"""Everything that stock beat runs, sent to a real broker."""

import json
import pickle
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from fractions import Fraction
from itertools import count, pairwise
from zoneinfo import ZoneInfo

import pytest
from celery import Celery, Task
from celery.beat import BeatLazyFunc
from celery.schedules import BaseSchedule, crontab, schedule, solar
from celery.signals import after_task_publish
from sqlalchemy import update

from beatqueue import task
from beatqueue.schedule import tenure
from beatqueue.schedule.brokers import BeatqueueBroker
from beatqueue.schedule.clock import DAY, SECOND
from beatqueue.schedule.declarations import Declarations
from beatqueue.schedule.store import tables

LONG_AGO = datetime(2020, 1, 1, tzinfo=UTC)
FAST = 0.05

both_transports = pytest.mark.parametrize("transport", ["beatqueue:Transport", None], ids=["ours", "stock"])


def fast(task="work", **more):
    return {"task": task, "schedule": FAST, **more}


def takes_nothing():
    pass


class Always:
    """Not a Celery schedule at all, and blind to its last run."""

    def is_due(self, last_run_at):
        return True, 0.3


class Weekdays(crontab):
    def is_due(self, last_run_at):
        return super().is_due(last_run_at)


class Broken(BaseSchedule):
    def is_due(self, last_run_at):
        raise RuntimeError("no answer")


@both_transports
def test_every_kind_of_schedule_runs(beats, inbox, transport):
    def in_tokyo():
        return datetime.now(ZoneInfo("Asia/Tokyo"))

    kinds = {
        "number": {"schedule": FAST},
        "timedelta": {"schedule": timedelta(seconds=FAST)},
        "schedule": {"schedule": schedule(FAST)},
        "nowfun": {"schedule": schedule(FAST, nowfun=in_tokyo)},
        "naive nowfun": {"schedule": schedule(FAST, nowfun=datetime.now)},
        "is_due": {"schedule": Always()},
        "relative": {"schedule": 86_400, "relative": True, "last_run_at": LONG_AGO},
        "crontab": {"schedule": crontab(0, 3), "last_run_at": LONG_AGO},
        "crontab nowfun": {"schedule": crontab(0, 3, nowfun=in_tokyo), "last_run_at": LONG_AGO},
        "subclass": {"schedule": Weekdays(0, 3), "last_run_at": LONG_AGO},
        "solar": {"schedule": solar("sunset", 38.7, -9.1), "last_run_at": LONG_AGO},
    }
    beats.add({name: {"task": name, **entry} for name, entry in kinds.items()}, broker_transport=transport)
    beats.run_until(
        lambda: {sent.task for sent in inbox.all()} == set(kinds) and len(inbox.all("is_due")) > 1
    )
    assert [len(inbox.all(name)) for name, entry in kinds.items() if "last_run_at" in entry] == [1] * 5


def test_replicas_share_the_wait_that_a_custom_schedule_asks_for(beats, inbox, url):
    for _ in range(3):
        beats.add({"a": {"task": "work", "schedule": Always()}}, beatqueue_database_url=url)
    beats.run_until(lambda: len(inbox.all()) >= 3)
    assert all(later - earlier > 0.2 * SECOND for earlier, later in pairwise(inbox.slots()))


def test_a_custom_schedule_keeps_its_last_run_across_a_restart(beats, inbox):
    def entries():
        return {"a": {"task": "sun", "schedule": solar("sunset", 0, 0), "last_run_at": LONG_AGO}, "b": fast()}

    first = beats.add(entries())
    beats.run_until(lambda: inbox.all("sun"))
    beats.remove(first)
    beats.add(entries())
    sent = len(inbox.all("work"))
    beats.run_until(lambda: len(inbox.all("work")) > sent + 3)
    assert len(inbox.all("sun")) == 1


@both_transports
def test_arguments_arrive_as_stock_would_send_them(beats, inbox, transport):
    values = (LONG_AGO, Decimal("1.5"), Fraction(1, 3), (1, 2), {1: {2}}, float("inf"))
    numbers = count(1)
    entries = {
        "pickle": fast("pickle", args=values, options={"serializer": "pickle"}),
        "json": fast("json", kwargs={"at": LONG_AGO}),
        "lazy": fast("lazy", args=[BeatLazyFunc(next, numbers)], kwargs={"n": BeatLazyFunc(len, "abc")}),
    }
    beats.add(entries, broker_transport=transport)
    beats.run_until(lambda: len(inbox.all("lazy")) > 2)
    assert tuple(pickle.loads(inbox.all("pickle")[0].body)[0]) == values
    assert json.loads(inbox.all("json")[0].body)[1]["at"]["__value__"] == LONG_AGO.isoformat()
    assert [json.loads(sent.body)[:2] for sent in inbox.all("lazy")[:2]] == [[[1], {"n": 3}], [[2], {"n": 3}]]


@both_transports
@pytest.mark.filterwarnings("ignore::celery.exceptions.CDeprecationWarning")
def test_options_and_the_tasks_own_queue_are_kept(beats, inbox, transport):
    options = {"queue": "mail", "expires": 600, "headers": {"tenant": "a"}}
    scheduler = beats.add({"a": fast(options=options), "b": fast("report")}, broker_transport=transport)
    scheduler.app.task(name="report", queue="reports", shared=False)(takes_nothing)
    beats.run_until(lambda: inbox.all(queue="mail") and inbox.all(queue="reports"))
    headers = inbox.all(queue="mail")[0].headers
    life = datetime.fromisoformat(headers["expires"]) - datetime.fromisoformat(
        headers["beatqueue_scheduled_at"]
    )
    assert timedelta(seconds=599) < life < timedelta(seconds=660)
    assert (headers["tenant"], headers["celery_beat_task"]) == ("a", True)
    assert options["headers"] == {"tenant": "a"}


def test_a_result_backend_that_cannot_expire_gets_its_cleanup(beats, open_store, tmp_path):
    beats.add({}, result_backend=f"file://{tmp_path}", result_expires=60).tick()
    row = open_store().schedules()["celery.backend_cleanup"]
    assert row.next_slot % DAY == DAY // 6
    assert json.loads(row.definition)["options"] == {"expires": 43_200}


def test_entries_can_be_added_edited_and_removed_while_beat_runs(beats, inbox, open_store):
    scheduler = beats.add({"a": fast("a"), "b": fast("b")})
    beats.run_until(lambda: inbox.all("a"))
    scheduler.add(name="c", task="c", schedule=FAST)
    scheduler.app.add_periodic_task(FAST, scheduler.app.signature("d"))
    scheduler.schedule["a"].task = "e"
    del scheduler.schedule["b"]
    beats.run_until(lambda: inbox.all("c") and inbox.all("d") and inbox.all("e"))
    assert open_store().schedules()["b"].retired_at is not None


def test_unnamed_entries_get_the_same_ids_in_every_replica():
    def declare():
        app = Celery(set_as_current=False)
        app.conf.beat_schedule = {}
        for _ in range(2):
            app.add_periodic_task(5, app.signature("work", [object()]))
        return Declarations(app, "shop", app.conf.beat_schedule)

    first, second = declare(), declare()
    assert len(first.jobs) == 2
    assert first.digest == second.digest


def test_each_bad_entry_is_refused_with_its_reason_and_the_good_one_runs(beats, inbox, caplog):
    bad = {
        "must be a number of seconds": {"task": "bad", "schedule": "0 3 * * *"},
        "not None": {"task": "bad"},
        "longer than zero": {"task": "bad", "schedule": -5},
        "NaN": {"task": "bad", "schedule": float("nan")},
        "name of a task": {"schedule": 5},
        "unknown key 'queue'": fast("bad", queue="mail"),
        "'args' must be a list": fast("bad", args=5),
        "'kwargs' must be a dict": fast("bad", kwargs=[1]),
        "it must be a dict": "bad",
        "minutes must be one or more": {"task": "bad", "schedule": crontab(minute=[])},
    }
    beats.add({**dict(enumerate(bad.values())), "good": fast()})
    beats.run_until(lambda: len(inbox.all("work")) > 2)
    for number, reason in enumerate(bad):
        [line] = [line for line in caplog.messages if line.startswith(f"Schedule '{number}' is refused")]
        assert reason in line
    assert inbox.all("bad") == []


@both_transports
def test_an_entry_that_fails_when_due_is_recorded_and_stops_nothing(
    beats, inbox, open_store, transport, caplog
):
    def refuse():
        raise ConnectionError("my own database")

    entries = {
        "lazy": fast("bad", args=[BeatLazyFunc(refuse)]),
        "encode": fast("bad", args=[object()]),
        "arity": fast("strict", args=[1]),
        "asked": {"task": "bad", "schedule": Broken()},
        "good": fast(),
    }
    beats.add(entries, broker_transport=transport).app.task(name="strict", shared=False)(takes_nothing)
    beats.run_until(lambda: len(inbox.all("work")) > 2)
    firsts = [open_store().runs(name)[0] for name in ("lazy", "encode", "arity")]
    assert [run.state for run in firsts] == ["failed"] * 3
    assert [run.reason.partition(":")[0] for run in firsts] == ["ConnectionError", "EncodeError", "TypeError"]
    assert "Schedule 'asked' could not tell whether it is due" in caplog.text
    assert {sent.task for sent in inbox.all()} == {"work"}


@both_transports
def test_a_message_that_the_broker_rejects_waits_and_holds_up_no_other(
    beats, inbox, valkey, open_store, transport
):
    valkey.client.set("taken", "not a list")
    once = {"schedule": crontab(0, 3), "last_run_at": LONG_AGO}
    entries = {f"good{number}": {"task": "work", **once} for number in range(9)}
    beats.add(
        {**entries, "bad": {"task": "bad", **once, "options": {"queue": "taken"}}}, broker_transport=transport
    )
    beats.run_until(lambda: len(inbox.all()) >= 9)
    valkey.client.delete("taken")
    open_store().change(update(tables.runs).where(tables.runs.c.state == "claimed").values(resend_at=1))
    beats.run_until(lambda: inbox.all(queue="taken"))
    assert (len(inbox.all()), len(inbox.all(queue="taken"))) == (9, 1)


def test_due_rows_of_other_code_do_not_hide_this_replicas_own(beats, inbox, monkeypatch):
    monkeypatch.setattr(BeatqueueBroker, "batch_size", 3)
    stalled = beats.add({f"other{number}": fast("other") for number in range(10)})
    stalled.tick()
    active = beats.add({"own": fast()})
    beats.all.remove(stalled)
    try:
        beats.run_until(lambda: len(inbox.all("work")) > 2)
    finally:
        beats.all = [stalled, active]


def test_a_database_that_comes_back_empty_is_filled_again(beats, inbox, url, open_store, monkeypatch, caplog):
    def wipe(**_):
        with store.write() as connection:
            tables.metadata.drop_all(connection)
            connection.exec_driver_sql(f"DROP TABLE {tables.VERSION_TABLE}")
        after_task_publish.disconnect(wipe)

    monkeypatch.setattr(tenure, "LAPSES_AFTER", SECOND // 10)
    store = open_store(url)
    after_task_publish.connect(wipe)
    beats.add({"a": fast()}, beatqueue_database_url=url)
    beats.run_until(lambda: "The database is back" in caplog.text and store.runs("a"))
    assert len(inbox.slots()) == len(set(inbox.slots()))
    assert store.runs("a")[-1].state == "sent"


def test_replicas_on_either_transport_notice_each_others_database(beats, tmp_path, caplog):
    options = {"broker_transport_options": {"global_keyprefix": "shop:"}}
    (tmp_path / "other").mkdir()
    beats.add({"a": fast()}, **options).tick()
    beats.add({"a": fast()}, tmp_path / "other", broker_transport=None, **options).tick()
    assert "Standing by: the app 'shop' is being scheduled from another database" in caplog.text


def test_a_broker_that_is_not_redis_gets_its_slots_by_the_databases_clock(beats, url):
    scheduler = beats.add(
        {"a": fast()}, broker_url="memory://", broker_transport=None, beatqueue_database_url=url
    )
    with scheduler.app.connection() as connection, connection.SimpleQueue("celery") as queue:
        beats.run_until(lambda: queue.qsize() > 2)
        assert queue.get().headers["task"] == "work"
        queue.clear()


def test_a_running_scheduler_sweeps_old_history(beats, inbox, open_store):
    first = beats.add({"a": fast()})
    beats.run_until(inbox.all)
    beats.remove(first)
    store = open_store()
    store.change(
        update(tables.runs).values(slot=tables.runs.c.slot - 31 * DAY, claimed_at=1, awaited_since=None)
    )
    old = {run.slot for run in store.runs("a")}
    assert old
    beats.add({"a": {"task": "work", "schedule": 3600}})
    beats.run_until(lambda: old.isdisjoint(run.slot for run in store.runs("a")))


@pytest.mark.parametrize(
    "options", [{}, {"queue": "mail", "priority": 0, "headers": {"a": 1}}, {"time_limit": 5}]
)
@pytest.mark.parametrize("name", ["plain", "checked", "hooked"])
def test_messages_sent_together_are_like_one_sent_alone(isolated, beats, valkey, inbox, name, options):
    class Hooked(Task):
        def apply_async(self, args, kwargs, **options):
            return super().apply_async([args[0] + 1, *args[1:]], kwargs, **options)

    def work(number: int) -> None: ...

    once = {"task": name, "schedule": crontab(0, 3), "last_run_at": LONG_AGO, "options": options}
    entries = {str(number): {"args": [7], **once} for number in range(3)} | {
        "wrong": {"args": [7, 8], **once}
    }
    app = beats.add(entries).app
    task(name="checked")(work)
    app.task(name="plain", shared=False)(work)
    app.task(name="hooked", shared=False, base=Hooked)(work)
    queue = options.get("queue", "celery")
    sent = beats.run_until(lambda: inbox.all(queue=queue))
    assert len(sent) == 3

    def without_ids(message):
        return {**message.headers, "id": None, "root_id": None}, json.loads(message.body)

    assert list(map(without_ids, sent)) == [without_ids(sent[0])] * 3
