"""Deleting what has aged out, a batch at a time, so that due slots never wait long."""

from collections.abc import Callable, Sequence
from itertools import islice

from sqlalchemy import ColumnElement, Table, delete, select

from beatqueue.schedule.clock import NEVER
from beatqueue.schedule.jobs import decode_trigger
from beatqueue.schedule.store.bulk import delete_by_key
from beatqueue.schedule.store.replicas import Replica
from beatqueue.schedule.store.tables import changes, runs, schedules
from beatqueue.schedule.triggers import Asked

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
    """True if more may be left."""
    old = (
        (schedules.c.namespace == replica.namespace)
        & schedules.c.next_slot.is_(None)
        & (schedules.c.retired_at < before)
    )
    with replica.database.read() as connection:
        keys = connection.scalars(select(schedules.c.key).where(old).limit(BATCH_ROWS)).all()
    return _delete_schedules(replica, keys, old, forget)


def sweep_finished(replica: Replica, before: int, forget: Callable[[Sequence[int]], None]) -> bool:
    """Run-time schedules whose times are over and whose runs have been swept.

    One that has only reached its limit stays, or the same upsert would start it again.
    """
    old = (
        (schedules.c.namespace == replica.namespace)
        & (schedules.c.next_slot == NEVER)
        & schedules.c.fingerprint.is_(None)
        & (schedules.c.updated_at < before)
        & ~select(runs.c.slot).where(runs.c.schedule_key == schedules.c.key).exists()
    )
    with (
        replica.database.read() as connection,
        connection.execute(select(schedules.c.key, schedules.c.trigger).where(old)) as rows,
    ):
        keys = list(islice((key for key, trigger in rows if _is_over(trigger, before)), BATCH_ROWS))
    return _delete_schedules(replica, keys, old, forget)


def _is_over(stored_trigger: str, instant: int) -> bool:
    try:
        trigger = decode_trigger(stored_trigger)
    except ValueError, LookupError:
        return False
    return not isinstance(trigger, Asked) and trigger.after(instant) == NEVER


def _delete_schedules(
    replica: Replica, keys: Sequence[int], old: ColumnElement[bool], forget: Callable[[Sequence[int]], None]
) -> bool:
    """`forget` comes first, so that a failure leaves nothing unaccounted for."""
    if keys:
        forget(keys)
        with replica.database.write() as connection:
            connection.execute(delete(schedules).where(old, schedules.c.key.in_(keys)))
    return len(keys) == BATCH_ROWS
