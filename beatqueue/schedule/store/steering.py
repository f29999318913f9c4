"""The changes that people make at run time, each with a record of who made it."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import batched
from typing import Any

from sqlalchemy import Connection, insert, select, update

from beatqueue.schedule.clock import NEVER, to_datetime
from beatqueue.schedule.errors import InvalidSchedule
from beatqueue.schedule.jobs import Job, decode_definition, decode_trigger, encode_definition, encode_trigger
from beatqueue.schedule.names import schedule_key, storable
from beatqueue.schedule.store.bulk import ROWS_PER_STATEMENT, lock_by_key
from beatqueue.schedule.store.database import LONG_STALL_MS, Database
from beatqueue.schedule.store.definitions import (
    NO_OVERRIDE,
    Definitions,
    is_one_off,
    one_at_a_time,
    record_unclaimed,
)
from beatqueue.schedule.store.tables import changes, namespaces, runs, schedules
from beatqueue.schedule.triggers import Asked
from beatqueue.schedule.wording import expression_of

MAX_RECORDED_LENGTH = 2000
_COMPARED = ("key", "trigger", "definition", "fingerprint", "retired_at", "last_slot")


class Steering:
    def __init__(self, database: Database, namespace: str, actor: str, now: int) -> None:
        self._database = database
        self._namespace = namespace
        self._actor = storable(actor[:MAX_RECORDED_LENGTH])
        self._now = now

    def upsert(self, jobs: Mapping[int, Job], remembered_from: int = 0) -> int:
        """Store all of them or none. Return how many were new or different.

        A new one-off from before `remembered_from` is missed, as it may have run and been swept.
        """
        with self._transaction() as connection:
            new, changed = dict(jobs), {}
            for keys in batched(jobs, ROWS_PER_STATEMENT, strict=False):
                for row in lock_by_key(connection, schedules, _COMPARED, [(key,) for key in keys]):
                    job = new.pop(row.key)
                    if row.retired_at is None and row.fingerprint is not None:
                        raise InvalidSchedule(_in_code(job.id, "Change it there, or choose another id"))
                    if row.retired_at or row[1:3] != (encode_trigger(job.trigger), encode_definition(job)):
                        self._refuse_spent_instant(connection, row, job)
                        changed[row.key] = job
            definitions = Definitions(connection, self._namespace, self._now, self._now)
            definitions.add(new)
            definitions.finish(key for key, job in new.items() if _instant_of(job) < remembered_from)
            definitions.redefine(changed)
            if len(written := [*new.values(), *changed.values()]) == 1:
                [job] = written
                self._record(connection, "upsert", job.id, f"{job.task}, {expression_of(job.trigger)}")
            elif written:
                detail = f"{len(new)} added, {len(changed)} changed"
                self._record(connection, "upsert", f"{len(written)} schedules", detail)
        return len(written)

    def remove(self, schedule_id: str) -> bool:
        with self._transaction() as connection:
            if (row := self._lock(connection, schedule_id)) is None:
                return False
            if row.fingerprint is not None:
                raise InvalidSchedule(_in_code(schedule_id, "Remove it there, or pause it"))
            Definitions(connection, self._namespace, self._now, self._now).retire([row.key])
            self._record(connection, "remove", schedule_id)
        return True

    def override(self, schedule_id: str, enabled: bool | None) -> bool:
        """Pause, resume or, with None, leave it to the definition. False if there is no such schedule."""
        with self._transaction() as connection:
            if (row := self._lock(connection, schedule_id)) is None:
                return False
            if row.override == enabled:
                return True
            values: dict[str, Any] = {"override": enabled, "overridden_by": self._actor}
            values = dict(NO_OVERRIDE) if enabled is None else values | {"overridden_at": self._now}
            if not (row.enabled if enabled is None else enabled):
                record_unclaimed(connection, self._namespace, [row], self._now)
                values |= {"next_slot": None, "owed_from": None}
            elif row.next_slot is None and row.refusal is None:
                values |= self._restarted(row)
            connection.execute(update(schedules).where(schedules.c.key == row.key).values(values))
            if row.fingerprint is not None:
                ours = update(namespaces).where(namespaces.c.name == self._namespace)
                connection.execute(ours.values(overrides_revision=namespaces.c.overrides_revision + 1))
            self._record(connection, {False: "pause", True: "resume", None: "reset"}[enabled], schedule_id)
        return True

    def record(self, action: str, target: str, detail: str | None = None) -> None:
        with self._database.write() as connection:
            self._record(connection, action, target, detail)

    def _refuse_spent_instant(self, connection: Connection, row: Any, job: Job) -> None:
        is_moved = row.retired_at or row.trigger != encode_trigger(job.trigger)
        if not is_moved or (slot := _instant_of(job)) > self._now:
            return
        recorded = select(runs.c.slot).where(runs.c.schedule_key == row.key, runs.c.slot == slot)
        if slot <= (row.last_slot or 0) or connection.scalar(recorded):
            last = to_datetime(max(slot, row.last_slot or 0)).isoformat()
            raise InvalidSchedule(
                f"The schedule {job.id!r} would not run, as it has already had a slot at {last}. "
                "Give it a later instant, or another id."
            )

    def _restarted(self, row: Any) -> dict[str, Any]:
        try:
            trigger, limit = decode_trigger(row.trigger), decode_definition(row.definition).traits.limit
        except (ValueError, LookupError) as error:
            return {"refusal": str(error)}
        if isinstance(trigger, Asked):
            return {"next_slot": self._now, "last_run_at": to_datetime(self._now).isoformat()}
        is_spent = limit is not None and row.slots_taken >= limit
        return {"next_slot": NEVER if is_spent else trigger.after(max(self._now, row.last_slot or 0))}

    @contextmanager
    def _transaction(self) -> Iterator[Connection]:
        with self._database.write(LONG_STALL_MS) as connection:
            one_at_a_time(connection, self._namespace)
            yield connection

    def _lock(self, connection: Connection, schedule_id: str) -> Any:
        query = select(schedules).where(schedules.c.key == schedule_key(self._namespace, schedule_id))
        return connection.execute(query.where(schedules.c.retired_at.is_(None)).with_for_update()).first()

    def _record(self, connection: Connection, action: str, target: str, detail: str | None = None) -> None:
        texts = {"action": action, "target": target, "detail": detail}
        row = {name: text and storable(text[:MAX_RECORDED_LENGTH]) for name, text in texts.items()}
        key = schedule_key(self._namespace, storable(target))
        who = {"namespace": self._namespace, "at": self._now, "actor": self._actor}
        connection.execute(insert(changes), {**row, **who, "target_key": key})


def _instant_of(job: Job) -> int:
    """The slot of a one-off. NEVER for any other schedule."""
    trigger = job.trigger
    return trigger.after(0) if is_one_off(trigger) and not isinstance(trigger, Asked) else NEVER


def _in_code(schedule_id: str, advice: str) -> str:
    return f"The schedule {schedule_id!r} is declared in the app's code. {advice}."
