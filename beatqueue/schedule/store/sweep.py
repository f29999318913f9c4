"""Deleting what has aged out, a batch at a time, so that due slots never wait long."""

from collections.abc import Callable, Sequence

from sqlalchemy import delete, select, tuple_

from beatqueue.schedule.store.replicas import Replica
from beatqueue.schedule.store.tables import runs, schedules

BATCH_ROWS = 5000


def sweep_runs(replica: Replica, before: int) -> bool:
    """True if more may be left. A claim that waits to be sent stays, however old."""
    old = (
        select(runs.c.schedule_key, runs.c.slot)
        .where(runs.c.namespace == replica.namespace, runs.c.slot < before, runs.c.resend_at.is_(None))
        .where(runs.c.claimed_at < before)
        .limit(BATCH_ROWS)
        .with_for_update(skip_locked=True)
    )
    with replica.database.write() as connection:
        statement = delete(runs).where(tuple_(runs.c.schedule_key, runs.c.slot).in_(old))
        return connection.execute(statement).rowcount == BATCH_ROWS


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
