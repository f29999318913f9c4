"""Storing what a schedule is, whether it comes from a deploy or from `Schedules`."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from itertools import batched
from typing import Any

from sqlalchemy import Connection, select

from beatqueue.schedule.clock import NEVER, to_instant
from beatqueue.schedule.jobs import Job, decode_definition, decode_trigger, encode_definition, encode_trigger
from beatqueue.schedule.reports import RunState
from beatqueue.schedule.slots import latest
from beatqueue.schedule.store.bulk import (
    ROWS_PER_STATEMENT,
    insert_new,
    lock_by_key,
    update_by_key,
    update_each,
)
from beatqueue.schedule.store.tables import LISTING_LENGTH, namespaces, runs, schedules
from beatqueue.schedule.triggers import Adjusted, Asked, Interval, Once, Timetable, Trigger
from beatqueue.telemetry import hooks

NO_OVERRIDE = {"override": None, "overridden_by": None, "overridden_at": None}
_DEFINED = ("trigger", "definition", "fingerprint", "enabled", "listing", "updated_at")
_STORED = (
    *("key", "trigger", "fingerprint", "enabled", "override", "retired_at"),
    *("next_slot", "last_slot", "owed_from", "slots_taken"),
)


def one_at_a_time(connection: Connection, namespace: str) -> None:
    """Whoever defines or pauses an app's schedules takes this lock first."""
    connection.execute(select(namespaces.c.name).where(namespaces.c.name == namespace).with_for_update())


def listing_of(job: Job) -> str:
    return f"{job.id}\t{job.traits.name or ''}\t{job.task}".casefold()[:LISTING_LENGTH]


def is_one_off(trigger: Trigger) -> bool:
    return isinstance(trigger.base if isinstance(trigger, Adjusted) else trigger, Once)


def record_unclaimed(connection: Connection, namespace: str, rows: Iterable[Any], now: int) -> None:
    """Record as missed the slots of these schedules that have passed, and that nobody will claim now."""
    series: dict[int, tuple[Timetable, int, int]] = {}
    for row in rows:
        first = row.owed_from or row.next_slot
        if first is None or first > now:
            continue
        try:
            trigger = decode_trigger(row.trigger)
        except ValueError, LookupError:
            continue
        if not isinstance(trigger, Asked):
            series[row.key] = (trigger, first, latest(trigger, first, now))
    if not series:
        return
    missed = [(key, *slots[1:], namespace, RunState.MISSED.value, now) for key, slots in series.items()]
    columns = ("schedule_key", "slot", "missed_through", "namespace", "state", "claimed_at")
    insert_new(connection, runs, columns, missed)
    counted = []
    for row in lock_by_key(connection, schedules, ("key", "definition"), [(key,) for key in series]):
        with suppress(ValueError):
            counted.append((decode_definition(row.definition).task, *series[row.key]))
    hooks.observer.slots_missed(counted)


class Definitions:
    """A schedule that is new, or comes back, starts with its first slot after `since`."""

    def __init__(
        self, connection: Connection, namespace: str, since: int, now: int, dormant: bool = False
    ) -> None:
        self._connection = connection
        self._namespace = namespace
        self._since = since
        self._now = now
        self._dormant = dormant
        # Schedules that are stored together mostly share their trigger.
        self._first_slots: dict[tuple[Any, int], int] = {}

    def add(self, jobs: Mapping[int, Job]) -> None:
        columns = ("key", "namespace", "id", "created_at", "next_slot", *_DEFINED)
        for keys in batched(sorted(jobs), ROWS_PER_STATEMENT, strict=False):
            insert_new(self._connection, schedules, columns, [self._new_row(key, jobs[key]) for key in keys])

    def redefine(self, jobs: Mapping[int, Job]) -> None:
        for keys in batched(sorted(jobs), ROWS_PER_STATEMENT, strict=False):
            rows = lock_by_key(self._connection, schedules, _STORED, [(key,) for key in keys])
            changes = {(row.key,): self._redefined(row, jobs[row.key]) for row in rows}
            moved = (row for row in rows if "next_slot" in changes[row.key,])
            record_unclaimed(self._connection, self._namespace, moved, self._now)
            update_each(self._connection, schedules, changes)

    def retire(self, keys: Iterable[int]) -> None:
        columns = ("retired_at", "next_slot", "owed_from", "listing", "refusal")
        self._give_up(keys, columns, (self._now, None, None, None, None))

    def finish(self, keys: Iterable[int]) -> None:
        self._give_up(keys, ("next_slot",), (NEVER,))

    def _give_up(self, keys: Iterable[int], columns: tuple[str, ...], values: tuple[Any, ...]) -> None:
        for page in batched(sorted(keys), ROWS_PER_STATEMENT, strict=False):
            rows = lock_by_key(self._connection, schedules, _STORED, [(key,) for key in page])
            record_unclaimed(self._connection, self._namespace, rows, self._now)
            update_by_key(self._connection, schedules, columns, [(*values, key) for key in page])

    def _new_row(self, key: int, job: Job) -> tuple[Any, ...]:
        since = self._since
        if job.last_run_at is not None:
            # An interval's slots have a phase of their own. The one nearest to a whole interval is next.
            since = to_instant(job.last_run_at)
            since += job.trigger.every // 2 if isinstance(job.trigger, Interval) else 0
        next_slot = self._first_slot(job, since, 0) if job.traits.enabled else None
        return (key, self._namespace, job.id, self._now, next_slot, *self._defined(job))

    def _redefined(self, row: Any, job: Job) -> dict[str, Any]:
        values = dict(zip(_DEFINED, self._defined(job), strict=True), retired_at=None, refusal=None)
        is_moved, override, taken = row.trigger != values["trigger"], row.override, row.slots_taken
        if row.retired_at is not None and None in (row.fingerprint, job.fingerprint):
            # Only a schedule that leaves the code and comes back is the same one.
            values, override, is_moved = values | NO_OVERRIDE, None, True
        if is_moved:
            values["slots_taken"] = taken = 0
        if not isinstance(job.trigger, Asked):
            values["last_run_at"] = None
        if not (job.traits.enabled if override is None else override):
            next_slot = None
        elif job.traits.limit is not None and taken >= job.traits.limit:
            next_slot = NEVER
        elif row.next_slot is None and row.enabled:
            next_slot = self._first_slot(job, self._since, row.last_slot or 0)
        elif is_moved or row.next_slot in (None, NEVER):
            next_slot = self._first_slot(job, self._now, row.last_slot or 0, is_new=is_moved)
        else:
            return values
        return values | {"next_slot": next_slot, "owed_from": None}

    def _first_slot(self, job: Job, since: int, last_slot: int, is_new: bool = True) -> int | None:
        trigger = job.trigger
        if self._dormant:
            return None
        if isinstance(trigger, Asked):
            return self._now
        if is_new and is_one_off(trigger):
            since = 0  # like an eta, one that has just passed runs at once
        situation = (trigger, max(since, last_slot))
        if situation not in self._first_slots:
            self._first_slots[situation] = trigger.after(situation[1])
        return self._first_slots[situation]

    def _defined(self, job: Job) -> tuple[Any, ...]:
        texts = (encode_trigger(job.trigger), encode_definition(job))
        return (*texts, job.fingerprint, job.traits.enabled, listing_of(job), self._now)
