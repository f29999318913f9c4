"""Deleting what has aged out, a batch at a time, so that due slots never wait long."""

from collections.abc import Callable, Sequence

from sqlalchemy import ColumnElement, Table, delete, select

from beatqueue.schedule.store.bulk import delete_by_key
from beatqueue.schedule.store.replicas import Replica
from beatqueue.schedule.store.tables import changes, runs, schedules

BATCH_ROWS = 5000


def sweep_runs(replica: Replica, before: int) -> bool:
    """True if more may be left. A run that has no outcome yet stays, however old."""
    ended = runs.c.resend_at.is_(None) & runs.c.awaited_since.is_(None)
    return _delete_batch(replica, runs, (runs.c.slot < before) & (runs.c.claimed_at < before) & ended)


def sweep_changes(replica: Replica, before: int) -> bool:
    return _delete_batch(replica, changes, changes.c.at < before)


def _delete_batch(replica: Replica, table: Table, is_old: ColumnElement[bool]) -> bool:
    old = select(*table.primary_key).where(table.c.namespace == replica.namespace, is_old).limit(BATCH_ROWS)
    with replica.database.write() as connection:
        keys = list(map(tuple, connection.execute(old.with_for_update(skip_locked=True))))
        delete_by_key(connection, table, keys)
    return len(keys) == BATCH_ROWS


def sweep_retired(replica: Replica, before: int, forget: Callable[[Sequence[int]], None]) -> bool:
    """True if more may be left. `forget` comes first, so that a failure leaves nothing unaccounted for."""
    old = (
        (schedules.c.namespace == replica.namespace)
        & schedules.c.next_slot.is_(None)
        & (schedules.c.retired_at < before)
    )
    with replica.database.read() as connection:
        keys = connection.scalars(select(schedules.c.key).where(old).limit(BATCH_ROWS)).all()
    if keys:
        forget(keys)
        with replica.database.write() as connection:
            connection.execute(delete(schedules).where(old, schedules.c.key.in_(keys)))
    return len(keys) == BATCH_ROWS
