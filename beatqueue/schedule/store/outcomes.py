"""What becomes of a claim: it is marked, or it is taken over and sent again."""

from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import batched
from operator import itemgetter
from typing import Any

from sqlalchemy import select

from beatqueue.schedule.clock import MINUTE
from beatqueue.schedule.jobs import Job
from beatqueue.schedule.reports import Report, RunState
from beatqueue.schedule.store import history
from beatqueue.schedule.store.bulk import update_by_key
from beatqueue.schedule.store.claims import HOLD, Claim, oldest_unsent
from beatqueue.schedule.store.replicas import Replica, is_live
from beatqueue.schedule.store.tables import replicas, runs, schedules

# For how long a claim is tried while the broker takes others but not this one, or no replica can build it.
GIVE_UP_AFTER = 10 * MINUTE
NO_CODE = "Its replica ended before sending it, and no other holds the arguments, which are not JSON."


@dataclass
class Outcomes:
    sent: list[Claim] = field(default_factory=list)
    failed: list[tuple[Claim, str]] = field(default_factory=list)
    # With the task id of the run that was still going.
    skipped: list[tuple[Claim, str]] = field(default_factory=list)
    # With the instant from which any replica may try again.
    put_off: list[tuple[Claim, int]] = field(default_factory=list)
    # Whether workers will report on what was sent.
    awaited: bool = False

    def endings(self, now: int) -> list[Report]:
        """Of the claims that no worker will see."""
        failed = [Report(c.key, c.slot, RunState.FAILED, now, error=why) for c, why in self.failed]
        return failed + [
            Report(
                c.key,
                c.slot,
                RunState.SKIPPED,
                now,
                error=f"The run {other or 'before it'} had not finished.",
            )
            for c, other in self.skipped
        ]

    def awaits(self, claim: Claim) -> bool:
        """A task id of the entry's own choosing does not tell a worker which run it has."""
        return self.awaited and "task_id" not in claim.job.options


def record(replica: Replica, outcomes: Outcomes, now: int) -> None:
    """Safe to repeat. A claim that has already ended keeps the end it has."""
    sent = RunState.SENT.value
    changes: dict[tuple[str, ...], list[tuple[Any, ...]]] = {
        ("state", "resend_at", "sent_at", "awaited_since"): [
            (sent, None, now, now if outcomes.awaits(c) else None, c.key, c.slot)
            for c in sorted(outcomes.sent, key=itemgetter(0, 1))
        ],
        ("replica", "resend_at"): [(None, at, c.key, c.slot) for c, at in outcomes.put_off],
    }
    history.apply(replica.database, replica.namespace, outcomes.endings(now))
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
        select(runs.c.schedule_key, runs.c.slot, runs.c.claimed_at, runs.c.replica)
        .where(runs.c.namespace == replica.namespace, runs.c.resend_at <= now)
        .order_by(runs.c.resend_at)
        .with_for_update(skip_locked=True)
    )
    defined = select(*(schedules.c[name] for name in ("key", "id", "trigger", "definition", "fingerprint")))
    claims: list[Claim] = []
    lost = []
    with replica.database.write() as connection:
        live = set(connection.scalars(select(replicas.c.id).where(is_live(replica.namespace, now))))
        oldest = oldest_unsent(connection, replica.namespace)
        ours = [
            run
            for run in connection.execute(query)
            if run.replica in (None, replica.id) or (from_live if run.replica in live else from_dead)
        ]
        for page in batched(ours, limit, strict=False):
            stored = connection.execute(defined.where(schedules.c.key.in_({run[0] for run in page})))
            jobs = {row.key: find_job(row) for row in stored}
            for key, slot, claimed_at, _ in page:
                if job := jobs.get(key):
                    # A claim that was made after `oldest` was read is not in it, so vouches for nothing.
                    claims.append(Claim(key, slot, oldest.get(key, 1) - 1, claimed_at, job))
                elif now - claimed_at > GIVE_UP_AFTER:
                    lost.append(Report(key, slot, RunState.LOST, now, error=NO_CODE))
            if len(claims) >= limit:
                break
        del claims[limit:]
        held = [(replica.id, now + HOLD, claim.key, claim.slot) for claim in claims]
        update_by_key(connection, runs, ("replica", "resend_at"), held)
    history.apply(replica.database, replica.namespace, lost)
    return sorted(claims, key=lambda claim: claim.slot)
