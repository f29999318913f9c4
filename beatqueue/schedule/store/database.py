"""Connections and transactions that behave alike on SQLite, PostgreSQL and MariaDB."""

import math
import os
import sqlite3
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from celery.exceptions import ImproperlyConfigured
from sqlalchemy import URL, Connection, Engine, NullPool, create_engine, event
from sqlalchemy.exc import SQLAlchemyError

from beatqueue.schedule.clock import wall_time
from beatqueue.schedule.errors import DatabaseAway

LOCK_WAIT_SECONDS = 5
CONNECT_SECONDS = 5
# A server that is silent for this long counts as away. No statement of ours needs a fraction of it.
SILENCE_SECONDS = 10
# The server ends the session of a replica that froze inside a transaction, which frees the rows it held.
BRIEF_STALL_MS = 1500
LONG_STALL_MS = 30_000
POSTGRES_DEFAULTS = {
    "application_name": "beatqueue",
    "connect_timeout": str(CONNECT_SECONDS),
    "keepalives_idle": "5",
    "keepalives_interval": "2",
    "keepalives_count": "3",
    "tcp_user_timeout": "10000",
}
_NOW = {
    "postgresql": "SELECT (extract(epoch FROM clock_timestamp()) * 1000000)::bigint",
    "mysql": "SELECT TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6))",
}


class Database:
    """Connects on first use. Every failure of the database is raised as `DatabaseAway`."""

    def __init__(self, url: URL, check_connections: bool = False) -> None:
        """A process that is seldom busy should `check_connections`, which may have died meanwhile."""
        self.kind = url.get_backend_name()
        opener = {"sqlite": _sqlite_engine, "postgresql": _postgres_engine, "mysql": _mysql_engine}[self.kind]
        self._engine = opener(url, pool_pre_ping=check_connections and self.kind != "sqlite")
        # On MariaDB the switch would cost more round trips than the transaction that it spares.
        isolation = {} if self.kind == "mysql" else {"isolation_level": "AUTOCOMMIT"}
        self._reader = self._engine.execution_options(**isolation)
        self._pid = os.getpid()

    @contextmanager
    def read(self) -> Iterator[Connection]:
        """Single statements, which hold no lock."""
        self._leave_parents_connections()
        with _as_away(), self._reader.connect() as connection:
            yield connection

    @contextmanager
    def write(self, stall_ms: int = BRIEF_STALL_MS) -> Iterator[Connection]:
        """A transaction, in which this process may be silent for `stall_ms` at a time."""
        self._leave_parents_connections()
        with _as_away(), self._engine.begin() as connection:
            if self.kind == "sqlite":
                # It has no row locks, so its one lock is taken before anything is read.
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            elif self.kind == "postgresql":
                connection.exec_driver_sql(f"SET LOCAL idle_in_transaction_session_timeout = {stall_ms:d}")
            elif getattr(connection.dialect, "is_mariadb", False):
                connection.exec_driver_sql(f"SET idle_transaction_timeout = {math.ceil(stall_ms / 1000)}")
            yield connection

    def now(self) -> int:
        if self.kind == "sqlite":
            return wall_time()
        with self.read() as connection:
            return int(connection.exec_driver_sql(_NOW[self.kind]).scalar_one())

    def close(self) -> None:
        self._leave_parents_connections()
        self._engine.dispose()

    def _leave_parents_connections(self) -> None:
        if self._pid != os.getpid():
            self._pid = os.getpid()
            self._engine.dispose(close=False)


def read_foreign(url: URL, query: str) -> list[Mapping[str, Any]]:
    """From a database that is not ours, and whose settings are therefore left as they are."""
    engine = create_engine(url, poolclass=NullPool)
    with _as_away(), engine.connect() as connection:
        return [dict(row) for row in connection.exec_driver_sql(query).mappings()]


@contextmanager
def _as_away() -> Iterator[None]:
    try:
        yield
    except SQLAlchemyError as error:
        # The driver's own words: SQLAlchemy adds the statement and its values.
        raise DatabaseAway(" ".join(str(getattr(error, "orig", error)).split())) from None


def _sqlite_engine(url: URL, **options: Any) -> Engine:
    engine = create_engine(url, connect_args={"timeout": LOCK_WAIT_SECONDS}, **options)
    event.listen(engine, "connect", _use_write_ahead_log)
    return engine


def _use_write_ahead_log(connection: sqlite3.Connection, _: Any) -> None:
    """Lets readers pass a writer. SQLite does not wait for the lock that this switch needs."""
    deadline = time.monotonic() + LOCK_WAIT_SECONDS
    while True:
        try:
            connection.execute("PRAGMA journal_mode = WAL").close()
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                connection.close()
                raise
            time.sleep(0.01)


def _postgres_engine(url: URL, **options: Any) -> Engine:
    with _needing_extra("PostgreSQL", "postgres"):
        from beatqueue.schedule.store.impatient import ImpatientConnection

        engine = create_engine(
            url.set(query={**POSTGRES_DEFAULTS, **url.query}),
            isolation_level="READ COMMITTED",
            # Prepared statements do not survive a pooler that hands out a connection per transaction.
            connect_args={"prepare_threshold": None},
            **options,
        )

    @event.listens_for(engine, "do_connect")
    def connect(_dialect: Any, _record: Any, args: Any, kwargs: Any) -> Any:
        connection = ImpatientConnection.connect(*args, **kwargs)
        connection.patience_seconds = SILENCE_SECONDS
        return connection

    return engine


def _mysql_engine(url: URL, **options: Any) -> Engine:
    defaults = {"connect_timeout": CONNECT_SECONDS, "read_timeout": SILENCE_SECONDS}
    query = {name: str(seconds) for name, seconds in (defaults | {"write_timeout": SILENCE_SECONDS}).items()}
    with _needing_extra("MariaDB or MySQL", "mysql"):
        return create_engine(
            url.set(query={**query, **url.query, "charset": "utf8mb4"}),
            isolation_level="READ COMMITTED",
            **options,
        )


@contextmanager
def _needing_extra(server: str, extra: str) -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise ImproperlyConfigured(
            f"beatqueue_database_url names {server}, which needs: pip install 'beatqueue[{extra}]'"
        ) from error
