"""Sending on commit, with and without the outbox."""

import asyncio
import json
import logging
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import product
from unittest import mock

import pytest
from celery.exceptions import ImproperlyConfigured
from kombu.exceptions import OperationalError
from sqlalchemy import create_engine, event, make_url, text
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import Session, scoped_session, sessionmaker

from beatqueue import Celery, PayloadError, task
from beatqueue.schedule.clock import HOUR, MINUTE
from beatqueue.schedule.outbox_relay import Relay
from beatqueue.schedule.store.database import Database
from beatqueue.tasks.transactions import in_sqlalchemy, outbox
from beatqueue.tasks.transactions.outbox_table import outbox as outbox_table
from beatqueue.tasks.transactions.places import Place
from beatqueue.testing.offline import capturing, running_inline
from beatqueue.testing.waiting import wait_for
from tests.support.mariadb import shared_mariadb
from tests.support.postgres import shared_postgres


@pytest.fixture(params=["sqlite", "postgres"])
def url(request, tmp_path):
    if request.param == "sqlite":
        return make_url(f"sqlite:///{tmp_path}/shop.sqlite3")
    if request.param == "mariadb":
        return make_url(shared_mariadb().create_database()).set(drivername="mysql+pymysql")
    return make_url(shared_postgres().create_database()).set(drivername="postgresql+psycopg")


def with_savepoints(engine):
    """SQLite's driver needs this for savepoints to be part of a transaction."""
    if engine.dialect.name == "sqlite":
        event.listen(engine, "begin", lambda connection: connection.exec_driver_sql("BEGIN"))
    return engine


@pytest.fixture
def engine(url):
    # One connection, which a send after the commit must not wait for.
    yield (engine := with_savepoints(create_engine(url, pool_size=1, max_overflow=0, pool_timeout=5)))
    engine.dispose()


@pytest.fixture
def app(valkey, url):
    with Celery("shop", broker=valkey.url) as app:
        app.conf.broker_transport_options = {"publish_timeout": 0.5}
        app.conf.beatqueue_database_url = url.render_as_string(hide_password=False)
        yield app


@pytest.fixture
def mail(app):
    @task(time_limit=9)
    def mail(number: int): ...

    return mail


@pytest.fixture
def relay(app, url):
    """Runs a scheduler's relay to its end, as if some time had passed."""
    database = Database(url)

    def run(later=MINUTE):
        relay, now = Relay(app, database, "shop"), time.time_ns() // 1000 + later
        while relay.step(now):
            pass

    yield run
    database.close()


def queued(valkey, field="id"):
    return [json.loads(raw)["headers"][field] for raw in reversed(valkey.client.lrange("celery", 0, -1))]


def assert_nothing_is_left(engine, valkey):
    with engine.connect() as connection:
        assert connection.scalar(text("SELECT count(*) FROM beatqueue_outbox")) == 0
    assert not valkey.client.keys("*slots*")


def story(session, send):
    """Return the ids that must be sent."""
    send(1)
    session.rollback()
    send(2)
    session.close()
    kept = [send(3)]
    with suppress(LookupError), session.begin_nested():
        send(4)
        with session.begin_nested():
            send(5)
        raise LookupError
    with session.begin_nested():
        kept.append(send(6))
    with pytest.raises(PayloadError):
        send("seven")
    return [each.id for each in kept]


@pytest.mark.parametrize("use_outbox", [False, True], ids=["plain", "outbox"])
def test_only_what_is_committed_is_sent(mail, engine, valkey, use_outbox):
    session = scoped_session(sessionmaker(engine))
    kept = story(session, mail.using(session, outbox=use_outbox).delay)
    assert queued(valkey) == []
    session.commit()
    session.commit()
    assert (queued(valkey), queued(valkey, "argsrepr")) == (kept, ["(3,)", "(6,)"])
    if use_outbox:
        assert_nothing_is_left(engine, valkey)


@pytest.mark.parametrize("use_outbox", [False, True], ids=["plain", "outbox"])
def test_an_async_session_does_the_same_off_the_event_loop(mail, url, valkey, use_outbox):
    async def main():
        engine = create_async_engine(
            url.set(drivername="sqlite+aiosqlite") if "sqlite" in url.drivername else url
        )
        with_savepoints(engine.sync_engine)
        async with AsyncSession(engine) as session:
            send = mail.using(session, outbox=use_outbox).delay
            kept = await session.run_sync(story, send)
            with mock.patch.object(in_sqlalchemy, "in_a_thread", wraps=in_sqlalchemy.in_a_thread) as threaded:
                await session.commit()
            async with session.begin():
                kept.append(send(8).id)
        await engine.dispose()
        assert threaded.called
        return kept

    assert asyncio.run(main()) == queued(valkey)


def test_without_the_outbox_a_failed_send_says_that_the_commit_stands(mail, engine, valkey):
    valkey.kill()
    with Session(engine) as session:
        with pytest.raises(OperationalError, match="was committed") as raised, session.begin():
            session.execute(text("CREATE TABLE orders (id int)"))
            result = mail.using(session).delay(1)
        assert result.id in raised.value.__notes__[0]
        assert session.scalar(text("SELECT count(*) FROM orders")) == 0


@pytest.mark.parametrize(
    "fault",
    ["broker down", "broker frozen", "crash before sending", "crash after sending", "crash in clearing up"],
)
def test_the_relay_sends_what_was_left_once(mail, engine, valkey, relay, fault, monkeypatch):
    mail.delay(0)
    valkey.client.delete("celery")
    with Session(engine) as session, session.begin(), monkeypatch.context():
        ids = [mail.using(session, outbox=True).delay(number).id for number in range(3)]
        if fault == "broker down":
            valkey.kill()
        elif fault == "broker frozen":
            valkey.process.signal(signal.SIGSTOP)
        elif fault == "crash before sending":
            monkeypatch.setattr(outbox, "deliver", lambda *_: None)
        elif fault == "crash in clearing up":
            monkeypatch.setattr(outbox, "forget", lambda *_: 1 / 0)
        else:
            monkeypatch.setattr(in_sqlalchemy._Pending, "_new_transaction", lambda _: 1 / 0)
    valkey.start() if fault == "broker down" else valkey.process.signal(signal.SIGCONT)
    with ThreadPoolExecutor() as replicas:
        list(replicas.map(relay, [MINUTE] * 3))
    assert sorted(queued(valkey)) == sorted(ids)
    relay(2 * HOUR)
    assert len(queued(valkey)) == 3
    assert_nothing_is_left(engine, valkey)


def test_a_sender_that_wakes_after_the_relay_sends_nothing(mail, engine, valkey, relay):
    with mock.patch.object(outbox, "deliver") as frozen, Session(engine) as session, session.begin():
        result = mail.using(session, outbox=True).delay(1)
    relay(0)
    assert queued(valkey) == []
    relay()
    outbox.deliver(*frozen.call_args.args)
    assert queued(valkey) == [result.id]


def test_a_row_that_cannot_be_sent_does_not_hold_up_the_rest(app, mail, engine, valkey, relay, caplog):
    with mock.patch.object(outbox, "deliver"), Session(engine) as session, session.begin():
        mail.using(session, outbox=True).apply_async((1,), exchange="nowhere", routing_key="nothing")
        result = mail.using(session, outbox=True).delay(2)
    # This scheduler does not even have the task's code.
    app.tasks.unregister(mail.name)
    with caplog.at_level(logging.ERROR):
        relay()
    assert (queued(valkey), queued(valkey, "timelimit")) == ([result.id], [[9, None]])
    assert "No queue is bound" in caplog.text


@pytest.mark.slow
@pytest.mark.parametrize("url", ["mariadb"], indirect=True)
def test_on_mariadb_the_scheduler_makes_the_table(mail, engine, valkey, relay):
    with Session(engine) as session, pytest.raises(ImproperlyConfigured, match="celery beat"):
        mail.using(session, outbox=True).delay(1)
    relay()
    with mock.patch.object(outbox, "deliver"), Session(engine) as session, session.begin():
        left = mail.using(session, outbox=True).apply_async((1,), headers={"note": "x" * 100_000})
    with Session(engine) as session, session.begin():
        sent = mail.using(session, outbox=True).delay(2)
    relay()
    relay(2 * HOUR)
    assert queued(valkey) == [sent.id, left.id]
    assert_nothing_is_left(engine, valkey)


@pytest.mark.parametrize("use_outbox", [False, True], ids=["plain", "outbox"])
def test_a_session_whose_commit_may_still_be_rolled_back_is_refused(mail, engine, valkey, use_outbox):
    for mode, used in product(["conditional_savepoint", "create_savepoint", "rollback_only"], [False, True]):
        with engine.begin() as connection, Session(connection, join_transaction_mode=mode) as session:
            if used:
                session.execute(text("SELECT 1"))
            with pytest.raises(ImproperlyConfigured, match="may still roll back"):
                mail.using(session, outbox=use_outbox).delay(1)
            session.commit()
    with engine.connect() as connection, Session(connection) as session:
        mail.using(session).delay(1)
        connection.begin()
        with pytest.raises(ImproperlyConfigured, match="may still roll back"):
            session.commit()
    assert queued(valkey) == []


@pytest.mark.parametrize("use_outbox", [False, True], ids=["plain", "outbox"])
@pytest.mark.parametrize("begun", [False, True])
def test_a_session_that_commits_its_connection_sends(mail, engine, valkey, use_outbox, begun):
    options = {"join_transaction_mode": "control_fully"} if begun else {}
    with engine.connect() as connection, Session(connection, **options) as session:
        if begun:
            connection.begin()
        session.execute(text("SELECT 1"))
        ids = [mail.using(session, outbox=use_outbox).delay(number).id for number in (1, 2)]
        session.commit()
    assert queued(valkey) == ids


@pytest.mark.parametrize("url", ["sqlite"], indirect=True)
def test_the_fixtures_send_on_commit_from_any_test_database(app):
    ran = []

    @task(outbox=True)
    def bill(number: int):
        ran.append(number)

    engine = create_engine("sqlite://")
    with engine.begin() as connection, Session(connection) as session:
        with capturing() as sent:
            bill.using(session).delay(1)
            assert not sent
            session.commit()
        with running_inline(), session.begin():
            bill.using(session).delay(2)
    engine.dispose()
    assert ([each.args for each in sent], ran) == ([(1,)], [2])


@pytest.mark.parametrize("url", ["postgres"], indirect=True)
@pytest.mark.parametrize("change", [{"port": 1}, {"drivername": "mysql"}])
def test_a_database_of_the_same_name_elsewhere_is_refused(app, mail, url, engine, change):
    app.conf.beatqueue_database_url = url.set(**change).render_as_string(hide_password=False)
    with Session(engine) as session, pytest.raises(ImproperlyConfigured, match="outbox_database_url"):
        mail.using(session, outbox=True).delay(1)


def test_one_address_may_be_spelled_in_several_ways():
    spellings = ["postgres://localhost/a", "db+postgresql+asyncpg://127.0.0.1:5432/a", "postgresql:///a"]
    assert {Place.of_url(make_url(each)) for each in spellings} == {Place.of("postgresql", "a", "", "")}


@pytest.mark.parametrize("has_table", [False, True])
def test_a_database_that_no_scheduler_reads_is_refused(mail, tmp_path, has_table):
    engine = create_engine(f"sqlite:///{tmp_path}/other.sqlite3")
    if has_table:
        outbox_table.create(engine)
    with (
        Session(engine) as session,
        pytest.raises(ImproperlyConfigured, match="beatqueue_outbox_database_url"),
    ):
        mail.using(session, outbox=True).delay(1)
    engine.dispose()
    with pytest.raises(TypeError, match="Session or AsyncSession"):
        mail.using(engine)


DJANGO = """
import sys
from beatqueue import task

@task(outbox=True)
def mail(number: int): ...

if __name__ == "shop" and "-c" in sys.argv:
    import django
    from django.conf import settings
    from django.db import transaction
    from beatqueue.tasks.transactions import outbox

    database = {"ENGINE": "django.db.backends.sqlite3", "NAME": "shop.sqlite3"}
    settings.configure(DATABASES={"default": database, "other": database | {"NAME": ":memory:"}})
    django.setup()
    from beatqueue.testing.offline import capturing

    with capturing() as sent, transaction.atomic("other"):
        mail.apply_async_on_commit([3], using="other")
    sent.assert_sent(mail, 3)
    with transaction.atomic():
        mail.delay_on_commit(0)
        transaction.set_rollback(True)
    with transaction.atomic():
        print(mail.delay_on_commit(1).id, flush=True)
    with transaction.atomic():
        transaction.on_commit(lambda: os.kill(os.getpid(), signal.SIGKILL))
        print(mail.delay_on_commit(2).id, flush=True)
"""


def test_beat_relays_for_a_django_process_that_was_killed_after_its_commit(project, valkey, tmp_path):
    project.write(DJANGO, beatqueue_outbox_database_url=f"sqlite:///{tmp_path}/shop.sqlite3")
    killed = subprocess.run(
        [sys.executable, "-c", "import shop"], cwd=tmp_path, capture_output=True, text=True
    )
    assert killed.returncode == -signal.SIGKILL, killed.stderr
    ids = killed.stdout.split()
    assert queued(valkey) == ids[:1]
    project.start("celery", "beat", "-S", "beatqueue:Scheduler")
    wait_for(lambda: queued(valkey) == ids, "the relay")
