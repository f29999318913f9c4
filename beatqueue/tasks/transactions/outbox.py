"""The sender's half of the outbox: write in the caller's transaction, then send and delete.

The broker remembers each row that it has taken, so a scheduler may send one again without harm. A row
is marked as sent, then forgotten by the broker, and only then deleted, so that a scheduler can take over at
any step. A scheduler keeps a row locked while it sends.
"""

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any, Protocol
from weakref import WeakKeyDictionary

from celery.exceptions import ImproperlyConfigured
from kombu.utils import json
from sqlalchemy import make_url

from beatqueue.broker.slots import Slot, forget_slots
from beatqueue.settings import Settings, load_settings
from beatqueue.tasks.celery_internals import as_operational_errors, default_options
from beatqueue.tasks.policies.enforcing import with_headers
from beatqueue.tasks.publish.ids import new_id
from beatqueue.tasks.publish.templates import can_batch, home_transport
from beatqueue.tasks.transactions.calls import Call
from beatqueue.tasks.transactions.outbox_table import creation, outbox
from beatqueue.tasks.transactions.places import Place
from beatqueue.transport.batch import batched

logger = logging.getLogger(__name__)

# How long schedulers leave a new row to the process that wrote it.
GRACE_SECONDS = 3
_INSERT = (
    f"INSERT INTO {outbox.name} (id, namespace, due_at, message) VALUES (:id, :namespace, :due_at, :message)"
)
_MARK_SENT = f"UPDATE {outbox.name} SET message = NULL WHERE id = :id AND message IS NOT NULL"
_DELETE = f"DELETE FROM {outbox.name} WHERE id = :id"
_settings: WeakKeyDictionary[Any, Settings] = WeakKeyDictionary()

type Sender = Callable[[str], AbstractContextManager[dict[str, Any]]]


class Connection(Protocol):
    """The caller's connection to its database, from SQLAlchemy or from Django."""

    dialect: str
    place: Place
    #: Lives as long as the pool does. It holds a mark once the table is known to be there.
    notes: dict[str, Any]

    def execute(self, statement: str, **values: Any) -> int: ...
    def has_table(self, name: str) -> bool: ...


@dataclass(frozen=True)
class Row:
    call: Call
    id: str = field(default_factory=new_id)
    message: str = ""

    @classmethod
    def of(cls, call: Call) -> Row:
        """Complete enough for a scheduler that does not have the task's code."""
        defaults = {key: value for key, value in default_options(call.task).items() if value is not None}
        options = call.task.beatqueue_options(call.args, call.kwargs, defaults | call.options)
        if not call.task.beatqueue_base_adds_arguments:
            options = with_headers(call.task, call.args, call.kwargs, options)
        if hasattr(options.get("queue"), "name"):
            options["queue"] = options["queue"].name
        try:
            return cls(call, message=json.dumps([call.task.name, call.args, call.kwargs, options]))
        except TypeError as error:
            raise TypeError(f"With outbox=True, a call to {call.task.name} must be JSON: {error}") from None


def write(connection: Connection, row: Row) -> None:
    app = row.call.task.app
    if app not in _settings:
        _settings[app] = load_settings(app)
    if not connection.notes.get("beatqueue_outbox"):
        _prepare_table(connection, _settings[app])
    due_at = time.time_ns() // 1000 + GRACE_SECONDS * 1_000_000
    connection.execute(
        _INSERT, id=row.id, namespace=_settings[app].namespace, due_at=due_at, message=row.message
    )


def deliver(
    rows: Sequence[Row],
    transaction: Callable[[], AbstractContextManager[Connection]],
    run: Callable[[Callable[[], None]], None] = lambda action: action(),
) -> None:
    """Never raises, as the rows are safe. `run` does what may wait for the broker."""
    app = rows[0].call.task.app

    def send() -> None:
        with sending_once(app) as once:
            for row in rows:
                with once(row.id) as options:
                    row.call.send(**options)

    try:
        run(send)
        with transaction() as connection:
            connection.notes["beatqueue_outbox"] = True
            ours = [row.id for row in rows if connection.execute(_MARK_SENT, id=row.id)]
        run(lambda: forget(app, ours))
        with transaction() as connection:
            for row_id in ours:
                connection.execute(_DELETE, id=row_id)
    except Exception as error:
        # Not the message of a database error, which quotes the statement's values.
        reason = getattr(error, "orig", error)
        logger.warning("A scheduler will finish sending %d tasks from the outbox. %s", len(rows), reason)


@contextmanager
def sending_once(app: Any) -> Iterator[Sender]:
    """Inside `once(row_id)`, a send with the options that it gives is dropped if it was made before."""
    if not can_batch(app):
        yield lambda _: nullcontext({})
        return
    with app.producer_or_acquire() as producer, as_operational_errors(producer), batched(producer) as batch:

        @contextmanager
        def once(row_id: str) -> Iterator[dict[str, Any]]:
            with batch.slot(Slot(_name_at_broker(row_id), at=1, settled=0)):
                yield {"producer": producer}

        yield once


def forget(app: Any, row_ids: Sequence[str]) -> None:
    if can_batch(app):
        forget_slots(home_transport(app).server, map(_name_at_broker, row_ids))


def _name_at_broker(row_id: str) -> str:
    return f"outbox {row_id}"


def _prepare_table(connection: Connection, settings: Settings) -> None:
    """Only in the database that schedulers look at. Rows anywhere else would wait for ever."""
    url = settings.outbox_database_url or settings.database_url
    ours, theirs = connection.place, url and Place.of_url(make_url(url.get_secret_value().strip()))
    if not theirs or (ours.kind, ours.name) != (theirs.kind, theirs.name):
        raise ImproperlyConfigured(
            f"outbox=True writes to this transaction's {ours.kind} database, {ours.name!r}, which no "
            "scheduler relays from. Set beatqueue_database_url to it, or beatqueue_outbox_database_url if "
            "schedules are kept elsewhere."
        )
    if connection.has_table(outbox.name):
        return
    # One server may have two addresses, as behind a pooler. Then a scheduler's table is the evidence.
    if ours.server != theirs.server:
        raise ImproperlyConfigured(
            f"outbox=True writes to {ours.name!r} at {ours.server}, but schedulers relay from another "
            "address. If both are one server, start `celery beat`, which makes the table. Otherwise set "
            "beatqueue_outbox_database_url to this database."
        )
    if ours.kind not in ("sqlite", "postgresql"):
        raise ImproperlyConfigured(
            f"The table {outbox.name} is missing, and on {connection.dialect} making it would commit this "
            "transaction. Start `celery beat`, which makes it."
        )
    for statement in creation(connection.dialect):
        connection.execute(statement)
