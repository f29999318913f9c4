"""`Schedules` beside a scheduler in this process. No worker runs."""

import json
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from itertools import pairwise

import pytest
from celery import Celery
from celery.schedules import crontab
from kombu.utils import json as kombu_json
from pydantic import BaseModel, SecretStr
from sqlalchemy import inspect, update

from beatqueue import PayloadError, task
from beatqueue.cli.checks.findings import Patient
from beatqueue.cli.checks.schedules import check_schedules
from beatqueue.schedule import strays
from beatqueue.schedule.api.specs import Specs
from beatqueue.schedule.clock import SECOND
from beatqueue.schedule.errors import (
    InvalidSchedule,
    SchemaMismatch,
    StillRunning,
    UnknownSchedule,
    WrongDatabase,
)
from beatqueue.schedule.store import schema, tables

NIGHTLY = {"nightly": {"task": "report", "schedule": crontab(0, 3)}}


@pytest.fixture
def shop(beats, open_schedules, tmp_path):
    def shop(entries=NIGHTLY, url=f"sqlite:///{tmp_path}/beatqueue.sqlite3", **settings):
        return open_schedules(beats.add(entries, beatqueue_database_url=url, **settings).app)

    return shop


def test_a_schedule_is_made_changed_paused_and_removed_while_beat_runs(shop, beats, inbox, any_url):
    schedules = shop(url=any_url)
    beats.run_until(lambda: schedules.health().has_live_scheduler)
    made = schedules.upsert("ping", "one", every=0.05, args=[1], by="ada")
    assert (made.source, made.schedule, made.state, made.total_failures) == (
        "runtime",
        "@every 0.05s",
        "idle",
        0,
    )
    beats.run_until(lambda: inbox.all("one"))
    schedules.upsert("ping", "two", every=0.05, by="ada")
    beats.run_until(lambda: inbox.all("two"))

    paused = schedules.pause("ping", by="bob")
    assert (paused.enabled, paused.state, paused.overridden_by, paused.next_run_at) == (
        False,
        "paused",
        "bob",
        None,
    )
    assert schedules.upsert("ping", "two", every=0.05).state == "paused"
    manual = schedules.trigger("ping", by="cy")
    runs = [run for run in schedules.history("ping", 1000) if run.outcome != "missed"]
    assert [run.id for run in reversed(runs)] == [sent.id for sent in inbox.all()]
    assert (runs[0], runs[0].manual, schedules["ping"].total_runs) == (
        schedules.run(manual.id),
        True,
        len(runs),
    )
    assert schedules.history("ping", 1, before=runs[0].scheduled_at, outcome="Sent") == [runs[1]]
    assert schedules.recent_outcomes(["ping"], 1) == {"ping": ["sent"]}

    assert schedules.reset("ping", by="bob").enabled
    assert [schedules.remove("ping", by="ada") for _ in range(2)] == [True, False]
    assert (schedules.get("ping"), [one.id for one in schedules.all()]) == (None, ["nightly"])
    assert [f"{change.by} {change.action}" for change in schedules.changes("ping")] == [
        *("ada remove", "bob reset", "cy trigger", "bob pause", "ada upsert", "ada upsert")
    ]


def test_listings_are_paged_searched_and_counted(shop, any_url):
    schedules = shop(url=any_url)
    specs = [{"id": f"tenant-{n:02}", "task": "bill", "cron": "@daily", "enabled": n != 7} for n in range(30)]
    odd = {"id": "100%_Ünï'; --", "task": "x", "at": "2020-01-01", "end": "2019-01-01", "name": "Odd One"}
    assert [schedules.upsert_many([*specs, odd]) for _ in range(2)] == [31, 0]
    schedules.pause("tenant-03")

    def ids(**query):
        page = schedules.all(**query)
        return [one.id for one in page], page.total

    assert ids(limit=2, offset=1) == (["nightly", "tenant-00"], 32)
    assert ids(search=" BILL  ant-1", limit=1) == (["tenant-10"], 10)
    assert ids(search="%") == ids(search="üNÏ odd") == ids(state="finished") == ([odd["id"]], 1)
    assert (ids(state="Paused"), ids(state="disabled")) == ((["tenant-03"], 1), (["tenant-07"], 1))
    assert ids(state="idle", limit=5, offset=100) == ([], 29)
    rare = {"paused": 1, "disabled": 1, "finished": 1, "running": 0, "refused": 0, "failing": 0}
    assert schedules.counts() == {"total": 32, "idle": 29, **rare}
    assert schedules.resume("tenant-07").next_run_at is not None
    assert schedules.reset("tenant-07").state == "disabled"


def test_code_can_be_listed_and_paused_before_any_scheduler_has_run(shop, beats, inbox):
    schedules = shop({name: {"task": name, "schedule": 0.05} for name in "ab"})
    assert [(one.id, one.source) for one in schedules.all()] == [
        ("a", "beat_schedule"),
        ("b", "beat_schedule"),
    ]
    assert not schedules.health().has_live_scheduler
    schedules.pause("a")
    beats.run_until(lambda: len(inbox.all("b")) > 2)
    assert inbox.all("a") == []


def test_the_code_keeps_its_ids_and_a_slip_is_explained(shop):
    schedules = shop(NIGHTLY | {"bad": {"task": "x", "schedule": -1}})
    with pytest.raises(InvalidSchedule, match="declared in the app's code"):
        schedules.upsert_many([{"id": name, "task": "x", "every": 5} for name in ("new", "nightly")])
    with pytest.raises(InvalidSchedule, match="or pause it"):
        schedules.remove("nightly")
    with pytest.raises(UnknownSchedule, match="Did you mean 'nightly'"):
        schedules.pause("Night")
    with pytest.raises(UnknownSchedule, match="'bad' is refused: its interval"):
        schedules.trigger("bad")
    assert "new" not in schedules


def test_what_a_live_scheduler_refused_is_listed_by_every_process(shop, beats, open_store):
    schedules = shop({})
    beats.remove(beats.all[0])
    schedules.upsert_many({"id": name, "task": "x", "every": 0.05} for name in ("nightly", "broken"))
    open_store().change(
        update(tables.schedules).where(tables.schedules.c.id == "broken").values(definition="{")
    )
    shop(NIGHTLY | {"bad": {"task": "x"}})
    beats.run_until(lambda: len(schedules.refused()) == 3)
    assert [one.id for one in schedules.refused()] == ["bad", "nightly", "broken"]
    assert [one.state for one in schedules.all()] == ["refused", "idle"]


@pytest.mark.parametrize(
    ("spec", "reason"),
    [
        ({}, "exactly one of cron, every and at"),
        ({"every": 5, "cron": "@daily"}, "not cron and every"),
        ({"every": 0}, "longer than zero"),
        ({"every": float("nan")}, "longer than zero"),
        ({"every": "5"}, "Give it a unit"),
        ({"every": True}, "must be seconds"),
        ({"at": "soon"}, "must be a datetime"),
        ({"cron": "@daily", "timezone": "Mars"}, "not an IANA name"),
        ({"every": 5, "id": " "}, "not empty"),
        ({"every": 5, "id": "a\nb"}, "one line"),
        ({"every": 5, "task": print}, "a task or its name"),
        ({"every": 5, "limit": 0}, "1 or more"),
        ({"every": 5, "jitter": 6}, "no longer than the 5s"),
        ({"every": 5, "start": "2030-01-02", "end": "2030-01-01"}, "end is before its start"),
        ({"every": 5, "args": "abc"}, "a list or a tuple"),
        ({"every": 5, "args": [object()]}, "must be JSON data"),
        ({"every": 5, "args": ["x" * 2**20]}, "over 1 MiB"),
        ({"every": 5, "options": {"eta": 1}}, "differs for each run"),
        ({"every": 5, "options": {"countdwn": 3}}, "Did you mean 'countdown'"),
        ({"every": 5, "options": {"expires": "soon"}}, "expires"),
        ({"every": 5, "options": {"time_limit": [1]}}, "time_limit must be seconds"),
        ({"every": 5, "options": {"priority": "high"}}, "priority must be a whole number"),
        ({"every": 5, "options": {"headers": "x"}}, "headers must be a dict"),
        ({"every": 5, "catch_up": "some"}, "catch_up must be"),
        ({"every": 5, "enabled": "maybe"}, "True or False"),
        ({"evry": 5}, "Did you mean 'every'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_schedule_is_refused_with_the_reason(spec, reason):
    with pytest.raises(InvalidSchedule, match=reason):
        Specs(Celery(set_as_current=False)).job({"id": "a", "task": "work", **spec})


class Order(BaseModel):
    number: int


def test_arguments_are_checked_arrive_whole_and_are_shown_masked(isolated, shop, beats, inbox):
    @task(name="ship")
    def ship(order: Order, pin: SecretStr, api_key: str) -> None: ...

    schedules = shop({})
    with pytest.raises(PayloadError, match=r"order\.number"):
        schedules.upsert("a", "ship", every=1, args=[{"number": "seven"}, "x", "y"])
    shown = schedules.upsert("a", "ship", every=0.05, args=[Order(number=7), SecretStr("1234"), "hunter2"])
    assert shown.args == [{"number": 7}, "***", "***"]
    values = {"total": Decimal("1.50"), "at": datetime(2027, 1, 1, tzinfo=UTC), "password": "hunter2"}
    assert "hunter2" not in repr(schedules.upsert("b", "plain", every=0.05, kwargs=values))
    beats.run_until(lambda: inbox.all("ship") and inbox.all("plain"))
    assert json.loads(inbox.all("ship")[0].body)[0] == [{"number": 7}, "1234", "hunter2"]
    assert kombu_json.loads(inbox.all("plain")[0].body)[1] == values


def test_jitter_spreads_slots_keeps_their_order_and_is_the_same_everywhere(shop):
    first, second = shop({}), shop({})
    first.upsert("a", "work", cron="@hourly", jitter="1h", start="2040-01-01", timezone="UTC")
    slots = first.preview("a", 48)
    assert slots == second.preview("a", 48)
    assert [slot.hour for slot in slots] == [*range(24)] * 2
    assert len({later - earlier for earlier, later in pairwise(slots)}) > 40


def test_a_time_without_an_offset_is_in_the_apps_zone(shop):
    made = shop(timezone="Asia/Tokyo").upsert("a", "work", at="2040-01-01 09:00")
    assert made.next_run_at == datetime(2040, 1, 1, tzinfo=UTC)


def test_a_manual_run_and_restarts_leave_an_intervals_slots_where_they_are(shop, beats):
    entries = {"a": {"task": "work", "schedule": timedelta(days=400)}}
    schedules = shop(entries)
    before = beats.run_until(lambda: schedules["a"].next_run_at)
    schedules.trigger("a")
    beats.remove(beats.all[0])
    assert beats.run_until(lambda: shop(entries)["a"].next_run_at) == before


def test_skips_are_recorded_and_after_a_purge_the_run_is_lost_and_the_job_runs_again(
    shop, beats, inbox, valkey, monkeypatch
):
    monkeypatch.setattr(strays, "LOOK_EVERY", SECOND // 10)
    monkeypatch.setattr(strays, "REST_FACTOR", 0)
    schedules = shop({})
    schedules.upsert("a", "work", every=0.05, overlap=False)
    beats.run_until(lambda: len(schedules.history("a", outcome="skipped")) > 8)
    [waiting] = inbox.all()
    assert schedules.run(waiting.id).outcome == "sent"
    assert waiting.id in schedules.history("a", outcome="skipped")[0].error
    with pytest.raises(StillRunning, match=waiting.id):
        schedules.trigger("a")
    valkey.client.delete("celery")
    beats.run_until(lambda: inbox.all() and schedules.run(waiting.id).outcome == "lost")
    runs = [run for run in schedules.history("a", 1000) if run.outcome != "missed"]
    assert (schedules["a"].total_runs, schedules["a"].total_failures) == (len(runs), 1)


def test_on_another_transport_a_trigger_is_sent_and_waits_for_nothing(shop, inbox):
    run = shop(broker_transport=None).trigger("nightly", wait=True)
    assert (run.outcome, [sent.id for sent in inbox.all()]) == ("sent", [run.id])


def test_a_process_with_another_database_than_the_schedulers_is_refused(shop, beats, tmp_path):
    shop()
    beats.all[0].tick()
    with pytest.raises(WrongDatabase, match="the same beatqueue_database_url"):
        shop(url=f"sqlite:///{tmp_path}/other.sqlite3").pause("nightly")


def test_without_automatic_migration_the_printed_sql_makes_the_tables(shop, open_store, any_url):
    schedules, store = shop(url=any_url, beatqueue_auto_migrate=False), open_store(any_url)
    with pytest.raises(SchemaMismatch, match="beatqueue db upgrade"):
        schedules.all()
    with store.write() as connection:
        assert inspect(connection).get_table_names() == []
        for statement in schema.upgrade_script(connection.engine.url).split(";")[:-1]:
            if statement.strip() not in ("BEGIN", "COMMIT"):
                connection.exec_driver_sql(statement)
    assert schedules.upsert("a", "work", every=5).id == "a"


def test_durations_in_options_may_be_text_and_unknown_options_pass():
    options = {"expires": "1h", "countdown": timedelta(seconds=2), "time_limit": 5, "tenant": "a"}
    job = Specs(Celery(set_as_current=False)).job({"id": "a", "task": "work", "every": 5, "options": options})
    assert job.options == {"expires": 3600, "countdown": 2, "time_limit": 5, "tenant": "a"}


def nothing(): ...


def test_a_misspelt_task_and_a_second_lock_are_refused(isolated, shop):
    task(name="shop.login", unique=True)(nothing)
    task(name="shop.index", debounce=5)(nothing)
    schedules = shop()
    with pytest.raises(InvalidSchedule, match=r"Did you mean 'shop\.login'"):
        schedules.upsert("a", "shop.lgoin", every=5)
    for name, rule in (("shop.login", "unique"), ("shop.index", "debounce")):
        with pytest.raises(InvalidSchedule, match=f"cannot go with the {rule}="):
            schedules.upsert("a", name, every=5, overlap=False)
    assert schedules.upsert("a", "shop.logins", every=5, queue="other").task == "shop.logins"


def test_doctor_names_an_entry_whose_task_the_app_lacks(isolated):
    task(name="shop.login")(nothing)
    app = Celery(set_as_current=False)
    app.conf.beat_schedule = {name: {"task": f"shop.{name}", "schedule": 5} for name in ("login", "lgoin")}
    [finding] = check_schedules(Patient(app, None, None))
    assert (finding.level, "'shop.lgoin'" in finding.text) == ("warning", True)
    assert "Did you mean 'shop.login'?" in finding.fix
