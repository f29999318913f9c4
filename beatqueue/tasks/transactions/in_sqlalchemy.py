"""`task.using(session)`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import Any

import sqlalchemy
from celery.exceptions import ImproperlyConfigured
from sqlalchemy import event, util
from sqlalchemy.orm import Session, SessionTransaction

from beatqueue.tasks.publish.awaiting import in_a_thread
from beatqueue.tasks.transactions import outbox
from beatqueue.tasks.transactions.calls import Call, is_offline, send_all
from beatqueue.tasks.transactions.outbox_table import outbox as outbox_table
from beatqueue.tasks.transactions.places import Place
from beatqueue.tasks.transactions.sqlalchemy_internals import commits_for_good

_await = getattr(util, "await_", None) or util.await_only

type Savepoints = list[SessionTransaction]


class Using:
    """A task whose calls are sent when a session commits, and dropped when it rolls back."""

    def __init__(self, task: Any, session: Any, use_outbox: bool) -> None:
        # A scoped session stands for the current one.
        if hasattr(session, "registry") and callable(session):
            session = session()
        self._is_async = hasattr(session, "sync_session")
        self._session = session.sync_session if self._is_async else session
        if not isinstance(self._session, Session):
            raise TypeError(
                f"using() takes a SQLAlchemy Session or AsyncSession, not {type(session).__name__}. "
                "With Django, use delay_on_commit()."
            )
        self._task = task
        self._use_outbox = use_outbox

    def delay(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.apply_async(args, kwargs)

    def apply_async(self, args: Any = None, kwargs: Any = None, **options: Any) -> Any:
        call, session = Call.check(self._task, args, kwargs, options), self._session
        _check_commit(session, call)
        row = outbox.Row.of(call) if self._use_outbox else None
        entry = _Entry(call, None if is_offline(self._task.app) else row, _savepoints(session))
        if not session.in_transaction():
            # Otherwise a rollback would pass unannounced.
            session.begin()
        if "beatqueue" not in session.info:
            session.info["beatqueue"] = _Pending(session)
        pending = session.info["beatqueue"]
        pending.is_async |= self._is_async
        if not self._is_async:
            pending.write(session, entry)
        pending.entries.append(entry)
        return call.handle()


@dataclass
class _Entry:
    call: Call
    row: outbox.Row | None
    made_in: Savepoints
    written_in: Savepoints | None = None


class _Pending:
    """One session's calls since its last commit."""

    def __init__(self, session: Session) -> None:
        self.entries: list[_Entry] = []
        self.is_async = False
        self._committed = False
        event.listen(session, "before_commit", self._write_the_rest)
        event.listen(session, "after_commit", self._note_commit)
        # By then the session has given its connection back.
        event.listen(session, "after_transaction_end", self._settle)

    def write(self, session: Session, entry: _Entry) -> None:
        if entry.row and entry.written_in is None:
            connection = session.connection({"clause": outbox_table})
            self._bind = session.get_bind(clause=outbox_table)
            self.is_async |= connection.dialect.is_async
            outbox.write(_Connection(connection), entry.row)
            entry.written_in = _savepoints(session)

    def _write_the_rest(self, session: Session) -> None:
        """An async session cannot write from a plain call, so it does when it next commits anything."""
        if self.entries:
            _check_commit(session, self.entries[0].call)
        for entry in self.entries:
            self.write(session, entry)

    def _note_commit(self, _: Session) -> None:
        self._committed = True

    def _settle(self, _: Session, ended: SessionTransaction) -> None:
        if ended.parent and not ended.nested:
            # A flush.
            return
        committed, self._committed = self._committed, False
        if not ended.nested:
            entries, self.entries = self.entries, []
            if committed:
                self._send(entries)
        elif not committed:
            self.entries = [entry for entry in self.entries if ended not in entry.made_in]
            for entry in self.entries:
                if ended in (entry.written_in or ()):
                    entry.written_in = None

    def _send(self, entries: list[_Entry]) -> None:
        rows = (entry.row for entry in entries if entry.row)
        for app, of_app in groupby(rows, lambda row: row.call.task.app):
            outbox.deliver(list(of_app), self._new_transaction, partial(self._run, app))
        if calls := [entry.call for entry in entries if not entry.row]:
            self._run(calls[0].task.app, partial(send_all, calls))

    def _run(self, app: Any, action: Callable[[], None]) -> None:
        if self.is_async:
            _await(in_a_thread(app, action))
        else:
            action()

    @contextmanager
    def _new_transaction(self) -> Iterator[outbox.Connection]:
        with Session(self._bind) as session, session.begin():
            yield _Connection(session.connection())


class _Connection:
    def __init__(self, connection: sqlalchemy.Connection) -> None:
        self._connection = connection
        self.dialect = connection.dialect.name
        self.place = Place.of_url(connection.engine.url)
        self.notes = connection.info

    def execute(self, statement: str, **values: Any) -> int:
        return self._connection.execute(sqlalchemy.text(statement), values).rowcount

    def has_table(self, name: str) -> bool:
        return sqlalchemy.inspect(self._connection).has_table(name)


def _check_commit(session: Session, call: Call) -> None:
    """SQLAlchemy has no event for after a connection's commit. Tests roll such a transaction back anyway."""
    if not (commits_for_good(session) or is_offline(call.task.app)):
        raise ImproperlyConfigured(
            f"{call.task.name} cannot be sent on this session's commit: its connection is in a transaction "
            "that was begun outside it, and may still roll back. Let the session begin the transaction, or "
            'make it with join_transaction_mode="control_fully". In a test, use sent_tasks or inline_tasks.'
        )


def _savepoints(session: Session) -> Savepoints:
    found = []
    transaction = session.get_nested_transaction()
    while transaction is not None:
        found.append(transaction)
        transaction = transaction.parent
    return found
