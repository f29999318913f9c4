"""Connections and transactions that behave alike on SQLite and PostgreSQL."""

import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from celery.exceptions import ImproperlyConfigured
from sqlalchemy import URL, Connection, Engine, create_engine, event
from sqlalchemy.exc import SQLAlchemyError

from beatqueue.schedule.errors import DatabaseAway

LOCK_WAIT_SECONDS = 5
# PostgreSQL ends the session of a replica that froze inside a transaction, which frees the rows it held.
BRIEF_STALL_MS = 1500
LONG_STALL_MS = 30_000
POSTGRES_DEFAULTS = {
    "application_name": "beatqueue",
    "connect_timeout": "5",
    "keepalives_idle": "5",
    "keepalives_interval": "2",
    "keepalives_count": "3",
    "tcp_user_timeout": "10000",
}


class Database:
    """Connects on first use. Every failure of the database is raised as `DatabaseAway`."""

    def __init__(self, url: URL) -> None:
        self.is_sqlite = url.get_backend_name() == "sqlite"
        self._engine = _sqlite_engine(url) if self.is_sqlite else _postgres_engine(url)
        self._reader = self._engine.execution_options(isolation_level="AUTOCOMMIT")

    @contextmanager
    def read(self) -> Iterator[Connection]:
        """Single statements, which hold no lock."""
        with _as_away(), self._reader.connect() as connection:
            yield connection

    @contextmanager
    def write(self, stall_ms: int = BRIEF_STALL_MS) -> Iterator[Connection]:
        """A transaction, in which this process may be silent for `stall_ms` at a time."""
        with _as_away(), self._engine.begin() as connection:
            # SQLite has no row locks, so its one lock is taken before anything is read.
            connection.exec_driver_sql(
                "BEGIN IMMEDIATE"
                if self.is_sqlite
                else f"SET LOCAL idle_in_transaction_session_timeout = {stall_ms:d}"
            )
            yield connection

    def now(self) -> int:
        if self.is_sqlite:
            return time.time_ns() // 1000
        with self.read() as connection:
            query = "SELECT (extract(epoch FROM clock_timestamp()) * 1000000)::bigint"
            return int(connection.exec_driver_sql(query).scalar_one())

    def close(self) -> None:
        self._engine.dispose()


@contextmanager
def _as_away() -> Iterator[None]:
    try:
        yield
    except SQLAlchemyError as error:
        # The driver's own words: SQLAlchemy adds the statement and its values.
        raise DatabaseAway(" ".join(str(getattr(error, "orig", error)).split())) from None


def _sqlite_engine(url: URL) -> Engine:
    engine = create_engine(url, connect_args={"timeout": LOCK_WAIT_SECONDS})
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


def _postgres_engine(url: URL) -> Engine:
    try:
        return create_engine(
            url.set(query={**POSTGRES_DEFAULTS, **url.query}),
            isolation_level="READ COMMITTED",
            # Prepared statements do not survive a pooler that hands out a connection per transaction.
            connect_args={"prepare_threshold": None},
        )
    except ImportError as error:
        raise ImproperlyConfigured(
            "beatqueue_database_url names PostgreSQL, which needs: pip install 'beatqueue[postgres]'"
        ) from error
