"""Taking due slots. A claim is a row in `runs`, written with the schedule's move to its next slot."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from sqlalchemy import Connection, bindparam, func, select, update

from beatqueue.schedule.clock import NEVER, SECOND, monotonic
from beatqueue.schedule.jobs import Job
from beatqueue.schedule.readings import ON_TIME
from beatqueue.schedule.reports import RunState, reported_at
from beatqueue.schedule.slots import Plan, plan
from beatqueue.schedule.store.bulk import insert_new, update_by_key
from beatqueue.schedule.store.replicas import Replica
from beatqueue.schedule.store.tables import runs, schedules
from beatqueue.schedule.triggers import Asked, Timetable
from beatqueue.telemetry import hooks

logger = logging.getLogger(__name__)

# How long a replica has to send a claim, or to ask a schedule, before another may.
HOLD = SECOND
# Many distinct crontabs are slow to plan after an outage, and a batch must end before it looks frozen.
PLANNING_TIME = SECOND // 4
# A run reports its end just before its lock is freed.
LOCK_FREED_WITHIN = SECOND // 2

_RUN_COLUMNS = (
    *("schedule_key", "slot", "state", "missed_through", "resend_at"),
    *("namespace", "replica", "claimed_at"),
)
_ours = schedules.c.namespace == bindparam("namespace")
_unsent = (runs.c.namespace == bindparam("namespace")) & runs.c.resend_at.is_not(None)
_soonest = select(schedules.c.next_slot).order_by(schedules.c.next_slot).limit(1)
_OUTLOOK = select(
    _soonest.where(_ours, schedules.c.next_slot <= bindparam("now")).scalar_subquery(),
    _soonest.where(_ours, schedules.c.next_slot > bindparam("now")).scalar_subquery(),
    select(func.min(runs.c.resend_at)).where(_unsent).scalar_subquery(),
)
_UNSENT = select(runs.c.schedule_key, runs.c.slot).where(_unsent)
_RUN_IN_FLIGHT = select(runs.c.resend_at, runs.c.awaited_since, runs.c.reported).where(
    runs.c.schedule_key == bindparam("key"), runs.c.slot == bindparam("slot")
)


class Claim(NamedTuple):
    key: int
    slot: int
    # No slot of this schedule at or before this instant still waits to be sent.
    settled: int
    claimed_at: int
    job: Job


class Due(NamedTuple):
    """The columns of a due schedule. A tuple's fields are far quicker to read than a SQLAlchemy row's."""

    key: int
    id: str
    trigger: str
    definition: str
    fingerprint: int | None
    next_slot: int
    last_slot: int | None
    last_run_at: str | None
    created_at: int
    owed_from: int | None
    slots_taken: int
    total_runs: int


_DUE = (
    select(*(schedules.c[name] for name in Due._fields))
    .where(_ours, schedules.c.next_slot <= bindparam("now"))
    .order_by(schedules.c.next_slot)
    .limit(bindparam("limit"))
    .offset(bindparam("skip"))
    .with_for_update(skip_locked=True)
)


class Outlook(NamedTuple):
    overdue_slot: int | None
    coming_slot: int | None
    resend_at: int | None


@dataclass
class Batch:
    size: int
    is_full: bool
    claims: list[Claim] = field(default_factory=list)
    to_ask: list[tuple[Due, Job]] = field(default_factory=list)
    left_for_others: int = 0


def outlook(replica: Replica, now: int) -> Outlook:
    """Three look-ups in indexes: all that an idle tick costs, however many schedules there are."""
    with replica.database.read() as connection:
        return Outlook(*connection.execute(_OUTLOOK, {"namespace": replica.namespace, "now": now}).one())


def claim_due(
    replica: Replica,
    find_job: Callable[[Due], Job | None],
    now: int,
    floor: int,
    limit: int,
    skip: int = 0,
    waited: int = 0,
) -> Batch:
    """Claim the slots after `floor` of up to `limit` due schedules, passing over the first `skip`.

    `waited` is how long this replica has just waited for the broker, which makes a slot late, not missed.
    """
    with replica.database.write() as connection:
        parameters = {"namespace": replica.namespace, "now": now, "limit": limit, "skip": skip}
        rows = connection.execute(_DUE, parameters).all()
        batch = Batch(len(rows), len(rows) == limit)
        writer = _Writer(connection, replica, now)
        stop_at = monotonic() + PLANNING_TIME
        for row in map(Due._make, rows):
            try:
                job = find_job(row)
                if job is None:
                    batch.left_for_others += 1
                elif isinstance(job.trigger, Asked):
                    batch.to_ask.append((row, job))
                    writer.move(row, now + HOLD, row.last_slot)
                else:
                    writer.take_passed_slots(row, job, job.trigger, floor, waited)
            except (ValueError, LookupError, OverflowError) as error:
                _refuse(connection, row, error)
            if monotonic() > stop_at:
                batch.is_full = True
                break
        batch.claims = writer.write()
    hooks.observer.slots_missed(writer.missed_series)
    return batch


def claim_asked(replica: Replica, row: Due, job: Job, ran_at: str, ask_at: int, now: int) -> list[Claim]:
    """Claim a run of a schedule that says it is due, unless it has run since `row` was read."""
    slot = max(now, (row.last_slot or 0) + 1)
    with replica.database.write() as connection:
        values = {"last_slot": slot, "last_run_at": ran_at, "total_runs": schedules.c.total_runs + 1}
        if not _update_asked(connection, row, next_slot=ask_at, **values):
            return []
        writer = _Writer(connection, replica, now)
        writer.take(row.key, slot, job)
        return writer.write()


def ask_again(replica: Replica, row: Due, last_run_at: str | None, ask_at: int) -> None:
    with replica.database.write() as connection:
        _update_asked(connection, row, next_slot=ask_at, last_run_at=last_run_at)


def oldest_unsent(connection: Connection, namespace: str) -> dict[int, int]:
    """For each schedule that has claims not marked sent, the slot of the oldest."""
    return dict(sorted(map(tuple, connection.execute(_UNSENT, {"namespace": namespace})), reverse=True))


def _update_asked(connection: Connection, row: Due, **values: Any) -> bool:
    statement = update(schedules).where(
        schedules.c.key == row.key,
        schedules.c.last_slot.is_not_distinct_from(row.last_slot),
        schedules.c.trigger == row.trigger,
        schedules.c.next_slot.is_not(None),
    )
    return connection.execute(statement.values(values)).rowcount > 0


def _refuse(connection: Connection, row: Due, error: Exception) -> None:
    logger.error("Schedule %r is refused: its row cannot be read: %s", row.id, error)
    connection.execute(
        update(schedules).where(schedules.c.key == row.key).values(next_slot=None, refusal=str(error))
    )


class _Writer:
    """Gathers the rows of one transaction."""

    def __init__(self, connection: Connection, replica: Replica, now: int) -> None:
        self._connection = connection
        self._replica = replica
        self._now = now
        self._moves: list[tuple[int | None, ...]] = []
        self._taken: list[tuple[int, int, Job]] = []
        self._missed: list[tuple[int, int, int]] = []
        self.missed_series: list[tuple[str, Timetable, int, int]] = []
        # Schedules that are due together mostly share their trigger.
        self._plans: dict[tuple[Timetable, int, int | None, int], Plan] = {}

    def move(
        self, row: Due, next_slot: int, last_slot: int | None, taken: int = 0, owed_from: int | None = None
    ) -> None:
        counters = (row.slots_taken + taken, row.total_runs + taken)
        self._moves.append((next_slot, last_slot, owed_from, *counters, row.key))

    def take(self, key: int, slot: int, job: Job) -> None:
        self._taken.append((key, slot, job))

    def take_passed_slots(self, row: Due, job: Job, trigger: Timetable, floor: int, waited: int) -> None:
        traits, look_again_at = job.traits, self._now + LOCK_FREED_WITHIN // 2
        if row.owed_from is not None and not self._has_ended(row.key, row.last_slot):
            self.move(row, look_again_at, row.last_slot, owed_from=row.owed_from)
            return
        done, first = max(floor, row.last_slot or 0), row.owed_from or row.next_slot
        first = first if first > done else trigger.after(done)
        window = ON_TIME + waited if job.catch_up == ON_TIME else job.catch_up
        situation = (trigger, first, window, traits.backlog)
        if (decided := self._plans.get(situation)) is None:
            decided = self._plans[situation] = plan(trigger, first, self._now, window, traits.backlog)
        send, missed, next_slot = decided
        last_slot, owed_from = row.last_slot, None
        if traits.limit is not None and len(send) >= (left := max(traits.limit - row.slots_taken, 0)):
            send, next_slot = send[:left], NEVER
        if len(send) > 1 and traits.backlog > 1 and not traits.overlap:
            # Sent together, all but the first would be skipped.
            send, owed_from, next_slot = send[:1], send[1], look_again_at
        if missed:
            self._missed.append((row.key, *missed))
            self.missed_series.append((job.task, trigger, *missed))
            last_slot = missed[1]
        for last_slot in send:
            self.take(row.key, last_slot, job)
        self.move(row, next_slot, last_slot, len(send), owed_from)

    def _has_ended(self, key: int, slot: int | None) -> bool:
        run = self._connection.execute(_RUN_IN_FLIGHT, {"key": key, "slot": slot}).first()
        return run is None or (
            run.resend_at is run.awaited_since is None
            and reported_at(run.reported or 0) < self._now - LOCK_FREED_WITHIN
        )

    def write(self) -> list[Claim]:
        connection, now = self._connection, self._now
        moved = ("next_slot", "last_slot", "owed_from", "slots_taken", "total_runs")
        update_by_key(connection, schedules, moved, self._moves)
        common = (self._replica.namespace, self._replica.id, now)
        if self._missed:
            rows = [
                (key, first, RunState.MISSED.value, last, None, *common) for key, first, last in self._missed
            ]
            insert_new(connection, runs, _RUN_COLUMNS, rows)
            logger.warning("Recorded missed slots. Schedules affected: %d.", len(rows))
        if not self._taken:
            return []
        oldest = oldest_unsent(connection, self._replica.namespace)
        claimed = (RunState.CLAIMED.value, None, now + HOLD, *common)
        inserted = insert_new(connection, runs, _RUN_COLUMNS, [(k, s, *claimed) for k, s, _ in self._taken])
        taken = self._taken if inserted == len(self._taken) else self._inserted()
        return [Claim(key, slot, oldest.setdefault(key, slot) - 1, now, job) for key, slot, job in taken]

    def _inserted(self) -> list[tuple[int, int, Job]]:
        """Some slot had a row already, as when a schedule was deleted and made again. That row stands."""
        mine = _UNSENT.where(runs.c.replica == self._replica.id, runs.c.claimed_at == self._now)
        inserted = set(map(tuple, self._connection.execute(mine, {"namespace": self._replica.namespace})))
        return [taken for taken in self._taken if taken[:2] in inserted]
