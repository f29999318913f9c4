"""What becomes of a claim: it is marked, or it is taken over and sent again."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from sqlalchemy import select

from beatqueue.schedule.clock import MINUTE
from beatqueue.schedule.jobs import Job
from beatqueue.schedule.store.bulk import update_by_key
from beatqueue.schedule.store.claims import HOLD, Claim, oldest_unsent
from beatqueue.schedule.store.replicas import Replica, is_live
from beatqueue.schedule.store.tables import RunState, replicas, runs, schedules

# For how long a claim is tried while the broker takes others but not this one, or no replica can build it.
GIVE_UP_AFTER = 10 * MINUTE
NO_CODE = "Its replica ended before sending it, and no other holds the arguments, which are not JSON."


@dataclass
class Outcomes:
    sent: list[Claim] = field(default_factory=list)
    failed: list[tuple[Claim, str]] = field(default_factory=list)
    # With the instant from which any replica may try again.
    put_off: list[tuple[Claim, int]] = field(default_factory=list)


def record(replica: Replica, outcomes: Outcomes, now: int) -> None:
    """Safe to repeat. A claim that has already ended keeps the end it has."""
    sent, failed = RunState.SENT.value, RunState.FAILED.value
    changes: dict[tuple[str, ...], list[tuple[Any, ...]]] = {
        ("state", "resend_at", "sent_at"): [(sent, None, now, c.key, c.slot) for c in outcomes.sent],
        ("state", "resend_at", "reason"): [(failed, None, why, c.key, c.slot) for c, why in outcomes.failed],
        ("replica", "resend_at"): [(None, at, c.key, c.slot) for c, at in outcomes.put_off],
    }
    with replica.database.write() as connection:
        for columns, rows in changes.items():
            update_by_key(connection, runs, columns, rows, only_if_set="resend_at")


def take_over(
    replica: Replica,
    find_job: Callable[[Any], Job | None],
    now: int,
    limit: int,
    *,
    from_live: bool,
    from_dead: bool,
) -> list[Claim]:
    """Take claims that were not marked in time: those put off, and those of live or dead replicas."""
    query = (
        select(
            *(runs.c.slot, runs.c.claimed_at, runs.c.replica),
            *(schedules.c[name] for name in ("key", "id", "trigger", "definition", "fingerprint")),
        )
        .join_from(runs, schedules, schedules.c.key == runs.c.schedule_key, isouter=True)
        .add_columns(runs.c.schedule_key)
        .where(runs.c.namespace == replica.namespace, runs.c.resend_at <= now)
        .order_by(runs.c.resend_at)
        .with_for_update(of=runs, skip_locked=True)
    )
    claims: list[Claim] = []
    lost = []
    with replica.database.write() as connection:
        live = set(connection.scalars(select(replicas.c.id).where(is_live(replica.namespace, now))))
        oldest = oldest_unsent(connection, replica.namespace)
        for row in connection.execute(query).all():
            if row.replica not in (None, replica.id) and not (
                from_live if row.replica in live else from_dead
            ):
                continue
            if job := row.key is not None and find_job(row):
                # A claim that was made after `oldest` was read is not in it, so vouches for nothing.
                claims.append(Claim(row.key, row.slot, oldest.get(row.key, 1) - 1, row.claimed_at, job))
            elif now - row.claimed_at > GIVE_UP_AFTER:
                lost.append((RunState.LOST.value, None, NO_CODE, row.schedule_key, row.slot))
            if len(claims) == limit:
                break
        held = [(replica.id, now + HOLD, claim.key, claim.slot) for claim in claims]
        update_by_key(connection, runs, ("replica", "resend_at"), held)
        update_by_key(connection, runs, ("state", "resend_at", "reason"), lost)
    return sorted(claims, key=lambda claim: claim.slot)
