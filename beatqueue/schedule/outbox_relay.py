"""Sends what a crash or an outage left in the outbox."""

import logging
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from kombu.exceptions import OperationalError
from kombu.utils import json
from sqlalchemy import Connection, delete, inspect, select, update

from beatqueue.schedule.clock import HOUR, MINUTE
from beatqueue.schedule.store.database import LONG_STALL_MS, Database
from beatqueue.schedule.store.url import database_url
from beatqueue.schedule.trouble import Trouble
from beatqueue.settings import Settings
from beatqueue.tasks.errors import PayloadError
from beatqueue.tasks.publish.templates import can_batch, home_transport
from beatqueue.tasks.transactions.outbox import forget, sending_once
from beatqueue.tasks.transactions.outbox_table import creation, outbox
from beatqueue.transport.publishing import is_about_the_message

logger = logging.getLogger(__name__)

POLL_SECONDS = 1
BATCH_SIZE = 200
# The process that wrote a row may only be slow. The broker drops its send for this long.
REMEMBER_FOR = HOUR
RETRY_AFTER = MINUTE


class Relay:
    def __init__(self, app: Any, database: Database, namespace: str) -> None:
        self._app = app
        self._database = database
        self._namespace = namespace
        self._has_table = False
        self._singly = 0

    def step(self, now: int) -> bool:
        """Handle one batch of rows, and return whether there was any."""
        self._create_table()
        due = select(outbox.c.id, outbox.c.message).where(
            outbox.c.namespace == self._namespace, outbox.c.due_at <= now
        )
        with self._database.read() as connection:
            if not connection.execute(due.with_only_columns(outbox.c.id).limit(1)).first():
                return False
        if can_batch(self._app):
            # Rather than wait for a frozen broker while holding locks in the app's database.
            home_transport(self._app).server.call("PING")
        due = due.order_by(outbox.c.due_at).limit(1 if self._singly else BATCH_SIZE)
        with self._database.write(LONG_STALL_MS) as connection:
            rows = connection.execute(due.with_for_update(skip_locked=True)).all()
            if unsent := {row.id: row.message for row in rows if row.message is not None}:
                self._relay(connection, unsent, now)
            if old := [row.id for row in rows if row.message is None]:
                forget(self._app, old)
                connection.execute(delete(outbox).where(outbox.c.id.in_(old)))
        return bool(rows)

    def _relay(self, connection: Connection, messages: dict[str, str], now: int) -> None:
        rows = update(outbox).where(outbox.c.id.in_(messages))
        self._singly = max(self._singly - 1, 0)
        try:
            with sending_once(self._app) as once:
                for row_id, message in messages.items():
                    with once(row_id) as options:
                        self._send(message, options)
        except Exception as error:
            if isinstance(error, OperationalError) and not is_about_the_message(error):
                raise
            # One row must not hold up the rest.
            if len(messages) > 1:
                self._singly = len(messages)
            else:
                logger.error(
                    "Cannot send outbox row %s, and will try again in a minute: %r", *messages, error
                )
                connection.execute(rows.values(due_at=now + RETRY_AFTER))
            return
        connection.execute(rows.values(message=None, due_at=now + REMEMBER_FOR))
        logger.info("Relayed %d tasks from the outbox.", len(messages))

    def _send(self, message: str, own_options: dict[str, Any]) -> None:
        name, args, kwargs, options = json.loads(message)
        if task := self._app.tasks.get(name):
            try:
                task.apply_async(args, kwargs, **options, **own_options)
                return
            except PayloadError:
                # Another release wrote it. A worker will upgrade it, or keep it as a dead letter.
                pass
        self._app.send_task(name, args, kwargs, **options, **own_options)

    def _create_table(self) -> None:
        if self._has_table:
            return
        with self._database.write(LONG_STALL_MS) as connection:
            if not inspect(connection).has_table(outbox.name):
                for statement in creation(self._database.kind):
                    connection.exec_driver_sql(statement)
        self._has_table = True


def start_relay(app: Any, settings: Settings) -> Callable[[], None]:
    """Return a function that stops it. On a thread, so that the app's database cannot hold up schedules."""
    url = settings.outbox_database_url or settings.database_url
    if url is None:
        return lambda: None
    database = Database(database_url(settings.model_copy(update={"database_url": url}), Path()))
    relay, stopping = Relay(app, database, settings.namespace), threading.Event()
    trouble = Trouble("Cannot relay from the outbox: %s", "The outbox is being relayed again.")

    def run() -> None:
        app.set_current()
        busy = False
        while not stopping.wait(0 if busy else POLL_SECONDS):
            try:
                busy = relay.step(time.time_ns() // 1000)
                trouble.clear()
            except Exception as error:
                busy = False
                trouble.report(error)
        database.close()

    thread = threading.Thread(target=run, name="beatqueue-outbox", daemon=True)
    thread.start()

    def stop() -> None:
        stopping.set()
        thread.join(POLL_SECONDS)

    return stop
