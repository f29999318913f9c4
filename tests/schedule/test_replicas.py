"""Real `celery beat` processes, killed, cut off and started side by side."""

import json
import signal
from collections import Counter

import pytest
from sqlalchemy import text

from beatqueue.schedule.clock import MINUTE, SECOND
from beatqueue.schedule.store import schema, tables
from beatqueue.testing.waiting import wait_for
from tests.support.postgres import PASSWORD, shared_postgres

EVERY = SECOND // 5
READY = "Scheduling "
TICKING = """
    app.conf.beat_schedule = {"a": {"task": "a", "schedule": 0.2}, "b": {"task": "b", "schedule": 0.2}}
"""
ONCE = """
    from datetime import UTC, datetime
    from celery.schedules import crontab

    overdue = {"schedule": crontab(0, 0, "*", 29, 2), "last_run_at": datetime(2020, 1, 1, tzinfo=UTC)}
    app.conf.beat_schedule = {"once": {"task": "once", **overdue}}
"""
DYING = """
    from celery.signals import before_task_publish
    from sqlalchemy import Engine, event

    def die_at(moment):
        if os.environ.get("DIE") == moment:
            os.kill(os.getpid(), signal.SIGKILL)

    before_task_publish.connect(lambda **_: die_at("publish"), weak=False)

    @event.listens_for(Engine, "before_cursor_execute")
    def _(connection, cursor, statement, *_):
        if statement.startswith("UPDATE beatqueue_runs"):
            die_at("mark")
"""
OURS, STOCK = "beatqueue:Transport", None

both_transports = pytest.mark.parametrize("transport", [OURS, STOCK], ids=["ours", "stock"])


def write(project, source, url=None, transport=OURS, **settings):
    settings = {"beat_scheduler": "beatqueue:Scheduler", "result_expires": None, **settings}
    project.write(source, beatqueue_database_url=url, broker_transport=transport, **settings)


def beat(project, *arguments, **options):
    return project.start("celery", "beat", "-l", "INFO", *arguments, **options)


def assert_each_slot_sent_once_or_recorded(store, inbox, name):
    """Only a stall of the whole machine, or an outage, makes a slot a recorded miss."""
    runs, sent = store.runs(name), inbox.slots(name)
    assert sent == [run.slot for run in runs if run.state != "missed"]
    missed = [
        s for run in runs if run.state == "missed" for s in range(run.slot, run.missed_through + 1, EVERY)
    ]
    assert sorted(sent + missed) == list(range(runs[0].slot, runs[-1].slot + 1, EVERY))


def stop_when_all_is_marked(store, *processes):
    """A claim that a kill or an outage left behind is resent a moment later."""
    unsent = text("SELECT * FROM beatqueue_runs WHERE resend_at IS NOT NULL")
    wait_for(lambda: not store.rows(unsent), "every claim to be marked")
    assert [process.stop() for process in processes] == [0] * len(processes)


def test_three_replicas_start_on_an_empty_database_and_with_two_killed_send_every_slot_once(
    project, inbox, url, open_store
):
    gate = """
    from celery.signals import beat_init
    beat_init.connect(lambda **_: (record("waiting"), hold("start")), weak=False)
    """
    write(project, TICKING + gate, url)
    replicas = [beat(project) for _ in range(3)]
    project.wait_for_records("waiting", 3)
    project.open("start")
    for replica in replicas:
        replica.wait_for_output(READY)
    for replica in replicas[:2]:
        inbox.wait_for_more(8)
        replica.kill()
    inbox.wait_for_more(8)
    store = open_store(url)
    stop_when_all_is_marked(store, replicas[2])

    for name in "ab":
        assert_each_slot_sent_once_or_recorded(store, inbox, name)
    output = "".join(replica.output for replica in replicas)
    assert output.count("Migrated the scheduler's database") == 1
    assert "Waiting for the database" not in output
    assert PASSWORD not in output


@pytest.mark.parametrize(("moment", "landed"), [("publish", 0), ("mark", 1)])
def test_a_slot_is_sent_once_when_its_replica_is_killed_before(
    project, inbox, url, open_store, moment, landed
):
    write(project, ONCE + DYING, url)
    assert beat(project, env={"DIE": moment}).wait() == -signal.SIGKILL
    store = open_store(url)
    assert (store.runs("once")[-1].state, len(inbox.all())) == ("claimed", landed)
    beat(project)
    wait_for(lambda: store.runs("once")[-1].state == "sent")
    assert inbox.slots() == [store.runs("once")[-1].slot]


def test_on_stock_redis_a_dead_replicas_claim_is_resent_under_the_same_task_id(project, inbox, open_store):
    write(project, ONCE + DYING, transport=STOCK)
    assert beat(project, env={"DIE": "mark"}).wait() == -signal.SIGKILL
    beat(project)
    store = open_store()
    wait_for(lambda: store.runs("once")[-1].state == "sent")
    assert list(Counter(sent.id for sent in inbox.all()).values()) == [2]


@both_transports
def test_a_replica_that_thaws_repeats_nothing_that_was_sent_for_it(project, inbox, open_store, transport):
    freezing = """
    from sqlalchemy import event
    from sqlalchemy.pool import Pool

    app.conf.beat_schedule |= {f"more{number}": {"task": "once", **overdue} for number in range(5)}
    moments = ["claiming", "claimed"] if os.environ.get("FREEZE") else []

    @event.listens_for(Engine, "before_cursor_execute")
    def _(connection, cursor, statement, *_):
        if statement.startswith("INSERT INTO beatqueue_runs") and "claiming" in moments:
            moments.remove("claiming")

    @event.listens_for(Pool, "checkin")
    def _(*_):
        if moments == ["claimed"]:
            record("frozen", moments.pop())
            signal.raise_signal(signal.SIGSTOP)
    """
    url = shared_postgres().create_database()
    write(project, ONCE + DYING + freezing, url, transport)
    frozen = beat(project, env={"FREEZE": "1"})
    project.wait_for_records("frozen")
    beat(project)
    store = open_store(url)
    wait_for(lambda: store.runs("once")[-1].state == "sent")
    frozen.signal(signal.SIGCONT)
    assert frozen.stop() == 0
    assert len(inbox.all()) == 6


def test_a_stop_in_the_middle_of_a_send_finishes_it_first(project, inbox, open_store):
    stopping = """
    from celery.signals import after_task_publish
    after_task_publish.connect(lambda **_: signal.raise_signal(signal.SIGTERM), weak=False)
    """
    write(project, ONCE + stopping, transport=STOCK)
    assert beat(project).wait() == 0
    store = open_store()
    assert (store.runs("once")[-1].state, len(inbox.all())) == ("sent", 1)
    assert store.rows(tables.replicas.select()) == []


@both_transports
def test_beat_outlasts_a_broker_that_is_away_at_start_and_later(
    project, valkey, inbox, open_store, transport
):
    write(project, TICKING, transport=transport, result_backend=valkey.url)
    valkey.kill()
    replica = beat(project)
    replica.wait_for_output("Waiting for the broker")
    valkey.start()
    inbox.wait_for_more(4)
    valkey.process.stop()
    wait_for(lambda: replica.output.count("Waiting for the broker") > 1)
    valkey.start()
    inbox.wait_for_more(4)
    store = open_store()
    stop_when_all_is_marked(store, replica)
    assert_each_slot_sent_once_or_recorded(store, inbox, "a")


@both_transports
def test_beat_outlasts_a_database_that_is_away_at_start_and_later(project, inbox, open_store, transport):
    postgres = shared_postgres()
    url = postgres.create_database()
    write(project, TICKING, url, transport)
    postgres.stop()
    replicas = [beat(project) for _ in range(2)]
    for replica in replicas:
        replica.wait_for_output("Waiting for the database")
    postgres.start()
    for replica in replicas:
        replica.wait_for_output(READY)
    inbox.wait_for_more(4)
    postgres.stop()
    wait_for(lambda: all(replica.output.count("Waiting for the database") > 1 for replica in replicas))
    postgres.start()
    inbox.wait_for_more(4)
    store = open_store(url)
    stop_when_all_is_marked(store, *replicas)
    assert_each_slot_sent_once_or_recorded(store, inbox, "a")
    assert PASSWORD not in replicas[0].output


@both_transports
def test_a_replica_with_a_database_of_its_own_stands_by_until_the_other_is_gone(
    project, inbox, tmp_path, transport
):
    write(project, TICKING, transport=transport)
    first = beat(project)
    first.wait_for_output(READY)
    (tmp_path / "other").mkdir()
    second = beat(project, "--schedule", "other/celerybeat-schedule")
    second.wait_for_output("Give all replicas the same beatqueue_database_url")
    inbox.wait_for_more(4)
    assert "Sending due task" not in second.output
    first.kill()
    inbox.wait_for_more(6)
    assert (tmp_path / "other" / "beatqueue.sqlite3").exists()
    assert "Sending due task" in second.output
    assert len(slots := inbox.slots("a")) == len(set(slots))


def test_a_replica_whose_clock_is_ahead_sends_nothing_early(project, valkey, inbox):
    ahead = """
    real_time, real_time_ns = time.time, time.time_ns
    time.time, time.time_ns = lambda: real_time() + 600, lambda: real_time_ns() + 600 * 10**9
    """
    write(project, TICKING + ahead)
    beat(project)
    inbox.wait_for_more(6)
    latest = inbox.slots()[-1]
    seconds, microseconds = valkey.client.time()
    assert 0 <= seconds * SECOND + microseconds - latest < MINUTE


def test_worker_with_beat_runs_entries_from_every_signal(project):
    source = """
    from celery.signals import beat_init

    @app.task
    def note(origin):
        record("notes", origin)

    app.conf.beat_schedule = {"setting": {"task": note.name, "schedule": 0.2, "args": ["setting"]}}

    @app.on_after_finalize.connect
    def after_finalize(sender, **_):
        sender.add_periodic_task(0.2, note.s("finalize"))

    @beat_init.connect
    def at_beat_init(sender, **_):
        app.add_periodic_task(0.2, note.s("beat_init"))
        sender.scheduler.add(name="added", task=note.name, schedule=0.2, args=["scheduler.add"])
    """
    write(project, source)
    worker = project.worker("-B", pool="prefork")
    wait_for(lambda: set(project.records("notes")) == {"setting", "finalize", "beat_init", "scheduler.add"})
    assert worker.stop() == 0
    assert "Traceback" not in worker.output


def test_a_checked_task_is_sent_with_its_model_and_not_with_a_bad_payload(project, inbox):
    source = """
    from pydantic import BaseModel
    from beatqueue import task

    class Order(BaseModel):
        number: int

    @task
    def ship(order: Order) -> None: ...

    app.conf.beat_schedule = {
        "good": {"task": "shop.ship", "schedule": 0.2, "args": [Order(number=7)]},
        "bad": {"task": "shop.ship", "schedule": 0.2, "args": [{"number": "seven"}]},
    }
    """
    write(project, source)
    beat(project).wait_for_output("Schedule 'bad' could not be sent: PayloadError")
    inbox.wait_for_more(2)
    assert {json.loads(sent.body)[0][0]["number"] for sent in inbox.all()} == {7}


def test_beat_ends_on_a_server_that_can_evict_tasks(project, valkey, inbox):
    valkey.client.config_set("maxmemory", "100mb", "maxmemory-policy", "allkeys-lru")
    write(project, TICKING)
    replica = beat(project)
    assert replica.wait() != 0
    assert "noeviction" in replica.output
    assert inbox.all() == []


def test_beat_ends_on_a_newer_schema(project, open_store):
    store = open_store()
    schema.migrate(store)
    store.change(text(f"UPDATE {tables.VERSION_TABLE} SET version_num = '9999'"))
    write(project, TICKING)
    replica = beat(project)
    assert replica.wait() != 0
    assert "It was left untouched. Upgrade beatqueue" in replica.output


def test_a_wrong_password_is_reported_and_not_shown(project):
    write(project, TICKING, shared_postgres().create_database().replace(PASSWORD, "hunter2"))
    replica = beat(project, "-l", "DEBUG")
    replica.wait_for_output("password authentication failed")
    assert ". db -> postgresql://beatqueue:***@127.0.0.1" in replica.output
    assert "hunter2" not in replica.output
