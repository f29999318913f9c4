"""Writing reports to the runs' rows and their schedules' counters: one transaction, safe to repeat."""

from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

from sqlalchemy import Connection, select

from beatqueue.schedule.jobs import decode_trigger
from beatqueue.schedule.reports import ENDED, FAILURES, Report, RunState, changes_from
from beatqueue.schedule.store.bulk import insert_new, lock_by_key, update_each
from beatqueue.schedule.store.database import Database
from beatqueue.schedule.store.definitions import record_unclaimed
from beatqueue.schedule.store.tables import runs, schedules
from beatqueue.schedule.triggers import Asked

_OF_SCHEDULE = (
    *("key", "namespace", "trigger", "next_slot", "last_slot", "owed_from", "created_at"),
    *("total_runs", "total_failures", "running_slot", "latest_slot", "failing_since"),
)
_OF_RUN = ("schedule_key", "slot", "state", "reported", "attempt", "started_at", "missed_through")
_NEW_RUN = ("schedule_key", "slot", "namespace", "state", "claimed_at", "sent_at", "manual")


class _Row(SimpleNamespace):
    """A row, and what has changed in it."""

    def __init__(self, names: Sequence[str], values: Sequence[Any]) -> None:
        super().__init__(zip(names, values, strict=True), changed={})

    def set(self, **values: Any) -> None:
        vars(self).update(values)
        self.changed.update(values)


def apply(database: Database, namespace: str, reports: Sequence[Report]) -> None:
    """A report of an unknown schedule is dropped. One of an unknown run creates it."""
    if not reports:
        return
    with database.write() as connection:
        keys = [(key,) for key in {report.key for report in reports}]
        stored = (_Row(_OF_SCHEDULE, row) for row in lock_by_key(connection, schedules, _OF_SCHEDULE, keys))
        owners = {row.key: row for row in stored if row.namespace == namespace}
        reports = [report for report in reports if report.key in owners]
        known = _runs_of(connection, reports, owners)
        for report in reports:
            if run := known.get((report.key, report.slot)):
                _merge(owners[report.key], run, report)
        update_each(connection, runs, {key: run.changed for key, run in known.items()})
        update_each(connection, schedules, {(key,): row.changed for key, row in owners.items()})


def awaited(database: Database, namespace: str, before: int, limit: int, skip: int) -> list[Any]:
    """The runs whose end has been awaited since `before`."""
    query = select(runs.c.schedule_key, runs.c.slot, runs.c.manual, runs.c.reported, runs.c.state)
    query = query.where(runs.c.namespace == namespace, runs.c.awaited_since < before)
    with database.read() as connection:
        return list(connection.execute(query.order_by(runs.c.awaited_since).limit(limit).offset(skip)))


def _runs_of(
    connection: Connection, reports: Sequence[Report], owners: dict[int, _Row]
) -> dict[tuple[int, ...], _Row]:
    firsts = {(report.key, report.slot): report for report in reversed(reports)}
    known = {tuple(row[:2]): _Row(_OF_RUN, row) for row in lock_by_key(connection, runs, _OF_RUN, [*firsts])}
    new = []
    for key, slot in sorted(firsts.keys() - known.keys()):
        owner, report = owners[key], firsts[key, slot]
        if not report.manual:
            if slot <= (owner.last_slot or 0) and report.state is not RunState.SENT:
                continue  # swept, or recorded as missed by a replica that did not know better
            _pass_slot(connection, owner, slot)
        owner.set(total_runs=owner.total_runs + 1)
        claimed = RunState.CLAIMED.value
        new.append((key, slot, owner.namespace, claimed, report.at, report.at, report.manual))
        known[key, slot] = _Row(_OF_RUN, (key, slot, claimed, None, None, None, None))
    insert_new(connection, runs, _NEW_RUN, new)
    return known


def _pass_slot(connection: Connection, owner: _Row, slot: int) -> None:
    """The slot was sent while the database was away, so the schedule moves past it now."""
    if slot <= (owner.last_slot or 0):
        return
    owner.set(last_slot=slot)
    try:
        trigger = decode_trigger(owner.trigger)
    except ValueError, LookupError:
        return
    if owner.next_slot is not None and owner.next_slot <= slot and not isinstance(trigger, Asked):
        record_unclaimed(connection, owner.namespace, [owner], slot - 1)
        owner.set(next_slot=trigger.after(slot), owed_from=None)


def _merge(owner: _Row, run: _Row, report: Report) -> None:
    before = run.state
    run.set(**changes_from(report, run))
    if run.state == before and report.state != before:
        return
    if before == RunState.MISSED != run.state:
        owner.set(total_runs=owner.total_runs + 1)
    if difference := (run.state in FAILURES) - (before in FAILURES):
        owner.set(total_failures=owner.total_failures + difference)
    if run.state == RunState.RUNNING:
        owner.set(running_slot=max(run.slot, owner.running_slot or 0))
    elif owner.running_slot == run.slot:
        owner.set(running_slot=None)
    if "finished_at" in run.changed and run.state in ENDED and run.slot >= (owner.latest_slot or 0):
        started_at = run.started_at or run.finished_at
        owner.set(
            latest_slot=run.slot,
            latest_state=run.state,
            latest_at=started_at,
            latest_duration=run.started_at and max(run.finished_at - started_at, 0),
            latest_error=run.reason,
            failing_since=(owner.failing_since or started_at) if run.state in FAILURES else None,
        )
