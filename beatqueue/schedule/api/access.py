"""A process's way to an app's database and broker, when it is not a scheduler."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from threading import RLock
from typing import Any

from sqlalchemy import Connection

from beatqueue.broker.run_reports import RunReports
from beatqueue.schedule import tenure
from beatqueue.schedule.brokers import Broker, open_broker
from beatqueue.schedule.chronicle import absorb
from beatqueue.schedule.clock import SharedClock, wall_time
from beatqueue.schedule.declarations import Declarations, declared_by, import_tasks
from beatqueue.schedule.errors import BrokerAway, DatabaseAway, WrongDatabase
from beatqueue.schedule.names import schedule_key
from beatqueue.schedule.store import schema
from beatqueue.schedule.store.database import Database
from beatqueue.schedule.store.deploys import introduce
from beatqueue.schedule.store.manifests import Manifests
from beatqueue.schedule.store.url import database_url, shown
from beatqueue.settings import load_settings

logger = logging.getLogger(__name__)

CHECK_EVERY_SECONDS = 1.0
# After a failure, callers get the same answer for this long, so that each need not wait for a timeout.
BELIEVE_AWAY_SECONDS = 2.0
LONGEST_CATCH_UP_SECONDS = 0.03


class Access:
    """Opens nothing until it is used. Safe to share between threads."""

    def __init__(self, app: Any) -> None:
        self.app = app
        self.settings = load_settings(app)
        self.namespace = self.settings.namespace
        self._url = database_url(self.settings)
        self.clock = SharedClock()
        self.clock.set(wall_time())
        self.broker_problem: str | None = None
        self.record: tenure.Record | None = None
        self._lock = RLock()
        self._identity: str | None = None
        self._has_warned = self._has_introduced = self._has_tasks = False
        self._look_at_broker_at = self._check_at = self._away_until = 0.0
        self._away_because = ""

    @cached_property
    def broker(self) -> Broker:
        return open_broker(self.app, self.namespace)

    @property
    def stream(self) -> RunReports | None:
        return self.broker.reports

    @cached_property
    def code(self) -> Declarations:
        with self._lock:
            return declared_by(self.app, self.namespace)

    @cached_property
    def _database(self) -> Database:
        return Database(self._url, check_connections=True)

    def key(self, schedule_id: str) -> int:
        return schedule_key(self.namespace, schedule_id)

    def import_tasks(self) -> None:
        with self._lock:
            if not self._has_tasks:
                self._has_tasks = True
                import_tasks(self.app)

    @contextmanager
    def database(self) -> Iterator[Database]:
        """Migrated, known to be the one that the app's schedulers use, and holding the code's jobs."""
        if time.monotonic() < self._away_until:
            raise DatabaseAway(self._away_because)
        try:
            self._check()
            self._introduce_all(self._database)
            yield self._database
        except DatabaseAway as error:
            self._identity, self._check_at = None, 0
            if time.monotonic() >= self._away_until:
                self._away_because = f"The scheduler's database, {shown(self._url)}, cannot be used: {error}"
                self._away_until = time.monotonic() + BELIEVE_AWAY_SECONDS
            raise DatabaseAway(self._away_because) from None

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        """With what workers have just reported."""
        with self.database() as database:
            give_up_at = time.monotonic() + LONGEST_CATCH_UP_SECONDS
            with suppress(BrokerAway), self.using_broker():
                while self.stream and absorb(self.stream, database, self.namespace):
                    if time.monotonic() > give_up_at:
                        break
            with database.read() as connection:
                yield connection

    @contextmanager
    def using_broker(self) -> Iterator[None]:
        """Raises `BrokerAway` at once if it has just failed."""
        self.look_at_broker()
        if self.broker_problem is not None:
            raise BrokerAway(self.broker_problem)
        with self.broker.as_away():
            yield

    def look_at_broker(self) -> None:
        with self._lock:
            if time.monotonic() < self._look_at_broker_at:
                return
            try:
                self.record, self.broker_problem = self.broker.read_record(), None
                if self.record is not None:
                    self.clock.set(self.record.now)
            except BrokerAway as error:
                self.record, self.broker_problem = None, str(error)
            pause = BELIEVE_AWAY_SECONDS if self.broker_problem else CHECK_EVERY_SECONDS
            self._look_at_broker_at = time.monotonic() + pause

    def introduce(self, schedule_id: str) -> bool:
        """Store a job that this process's code declares, and that no scheduler has seen yet."""
        key = self.key(schedule_id)
        if job := self.code.jobs.get(key):
            with self.database() as database:
                introduce(database, self.namespace, {key: job}, self.clock.now(), whole=False)
        return job is not None

    def close(self) -> None:
        for name in ("broker", "_database"):
            if (opened := vars(self).pop(name, None)) is not None:
                opened.close()

    def _check(self) -> None:
        with self._lock:
            if time.monotonic() < self._away_until:
                raise DatabaseAway(self._away_because)
            if time.monotonic() < self._check_at:
                return
            if self._identity is None:
                schema.migrate(self._database, self.settings.auto_migrate)
                self._identity = schema.identity(self._database, self.namespace)
            self.look_at_broker()
            if self.record is None:
                self.clock.set(self._database.now())
            elif self.record.identity not in ("", self._identity):
                self._identity = None
                self._refuse_or_warn(self.record)
            self._check_at = time.monotonic() + CHECK_EVERY_SECONDS

    def _refuse_or_warn(self, record: tenure.Record) -> None:
        problem = (
            f"the database {record.description}, and this process has another, {shown(self._url)}. Give both "
            "the same beatqueue_database_url."
        )
        if record.now - record.seen_at <= tenure.LAPSES_AFTER:
            raise WrongDatabase(f"The app {self.namespace!r} is being scheduled from {problem}")
        if not self._has_warned:
            logger.warning("The app %r was last scheduled from %s", self.namespace, problem)
        self._has_warned = True

    def _introduce_all(self, database: Database) -> None:
        with self._lock:
            if self._has_introduced:
                return
            with database.read() as connection:
                has_run = Manifests(connection, self.namespace).any()
            if not has_run:
                introduce(database, self.namespace, self.code.jobs, self.clock.now(), whole=True)
            self._has_introduced = True
