"""Making the stored schedules agree with what the live replicas declare."""

import logging
from collections.abc import Mapping
from itertools import batched
from typing import Any

from sqlalchemy import Connection, select, update

from beatqueue.schedule.clock import to_instant
from beatqueue.schedule.jobs import Job, decode_trigger, encode_definition, encode_trigger
from beatqueue.schedule.slots import latest
from beatqueue.schedule.store.bulk import ROWS_PER_STATEMENT, insert_new, update_by_key
from beatqueue.schedule.store.database import LONG_STALL_MS
from beatqueue.schedule.store.manifests import Manifests
from beatqueue.schedule.store.replicas import Fleet, Replica
from beatqueue.schedule.store.tables import RunState, namespaces, runs, schedules
from beatqueue.schedule.triggers import Asked

logger = logging.getLogger(__name__)

_DEFINED = ("trigger", "definition", "fingerprint", "updated_at")


def deploy(replica: Replica, manifest: int, jobs: Mapping[int, Job], since: int, now: int) -> Fleet:
    """Write those of `jobs` that win, and retire what no live replica declares.

    A schedule that is new, or comes back, starts with its first slot after `since`.
    """
    ours = namespaces.c.name == replica.namespace
    with replica.database.write(LONG_STALL_MS) as connection:
        # One deploy at a time, so that none acts on an older view of the fleet than the one before it.
        connection.execute(select(namespaces.c.name).where(ours).with_for_update())
        replica.join(connection, manifest, now)
        live = replica.fleet(connection, now).manifests
        manifests = Manifests(connection, replica.namespace)
        manifests.add(manifest, jobs, live, now)
        declared_elsewhere, outranked = _compare(manifests, manifest, live)
        changes = _Changes(connection, replica.namespace, since, now)
        changes.find(jobs, declared_elsewhere, outranked)
        if changes.write(jobs):
            connection.execute(update(namespaces).where(ours).values(revision=namespaces.c.revision + 1))
        return replica.fleet(connection, now)._replace(manifests=live)


def _compare(manifests: Manifests, own_digest: int, live: frozenset[int]) -> tuple[set[int], set[int]]:
    """The keys that other live code declares, and those for which its definition was first seen later."""
    declared, outranked = set[int](), set[int]()
    others = live - {own_digest}
    own = manifests.load(own_digest) if others else {}
    for other in others:
        for key, (fingerprint, first_seen) in manifests.load(other).items():
            declared.add(key)
            if key in own and fingerprint != own[key][0] and (first_seen, fingerprint) > own[key][::-1]:
                outranked.add(key)
    return declared, outranked


class _Changes:
    def __init__(self, connection: Connection, namespace: str, since: int, now: int) -> None:
        self._connection = connection
        self._namespace = namespace
        self._since = since
        self._now = now
        self._new: list[int] = []
        self._changed: list[int] = []
        self._retired: list[int] = []

    def find(self, jobs: Mapping[int, Job], declared_elsewhere: set[int], outranked: set[int]) -> None:
        unseen = dict.fromkeys(jobs)
        stored = select(schedules.c.key, schedules.c.fingerprint, schedules.c.retired_at)
        for key, fingerprint, retired_at in self._connection.execute(
            stored.where(schedules.c.namespace == self._namespace)
        ):
            if key not in jobs:
                if fingerprint is not None and retired_at is None and key not in declared_elsewhere:
                    self._retired.append(key)
                continue
            del unseen[key]
            if fingerprint is None:
                logger.error("Schedule %r is refused: one made at run time has its id.", jobs[key].id)
            elif key not in outranked and (retired_at is not None or fingerprint != jobs[key].fingerprint):
                self._changed.append(key)
        self._new = sorted(unseen)

    def write(self, jobs: Mapping[int, Job]) -> bool:
        for keys in batched(self._new, ROWS_PER_STATEMENT, strict=False):
            columns = ("key", "namespace", "id", "created_at", "next_slot", *_DEFINED)
            insert_new(self._connection, schedules, columns, [self._new_row(key, jobs[key]) for key in keys])
        for keys in batched(self._changed, ROWS_PER_STATEMENT, strict=False):
            self._redefine(keys, jobs)
        retired = [(None, self._now, key) for key in self._retired]
        update_by_key(self._connection, schedules, ("next_slot", "retired_at"), retired)
        counts = (len(self._new), len(self._changed), len(self._retired))
        if any(counts):
            logger.info("Schedules: %d added, %d changed, %d retired.", *counts)
        return any(counts)

    def _new_row(self, key: int, job: Job) -> tuple[Any, ...]:
        since = self._since if job.last_run_at is None else to_instant(job.last_run_at)
        return (key, self._namespace, job.id, self._now, self._first_slot(job, since), *self._defined(job))

    def _redefine(self, keys: tuple[int, ...], jobs: Mapping[int, Job]) -> None:
        rows, missed = [], []
        stored = select(schedules).where(schedules.c.key.in_(keys)).with_for_update()
        for row in self._connection.execute(stored):
            job = jobs[row.key]
            if row.next_slot is None:
                next_slot = self._first_slot(job, max(self._since, row.last_slot or 0))
            elif row.trigger == encode_trigger(job.trigger):
                next_slot = row.next_slot
            else:
                next_slot = self._first_slot(job, self._now)
                missed += self._missed(row)
            last_run_at = row.last_run_at if isinstance(job.trigger, Asked) else None
            rows.append((next_slot, last_run_at, None, *self._defined(job), row.key))
        update_by_key(
            self._connection, schedules, ("next_slot", "last_run_at", "retired_at", *_DEFINED), rows
        )
        columns = ("schedule_key", "slot", "missed_through", "namespace", "state", "claimed_at")
        insert_new(self._connection, runs, columns, missed)

    def _missed(self, row: Any) -> list[tuple[Any, ...]]:
        """A record of the slots of the outgoing trigger that have passed unclaimed."""
        try:
            trigger = decode_trigger(row.trigger)
        except ValueError, LookupError:
            return []
        if row.next_slot > self._now or isinstance(trigger, Asked):
            return []
        last = latest(trigger, row.next_slot, self._now)
        return [(row.key, row.next_slot, last, self._namespace, RunState.MISSED.value, self._now)]

    def _first_slot(self, job: Job, since: int) -> int:
        return self._now if isinstance(job.trigger, Asked) else job.trigger.after(since)

    def _defined(self, job: Job) -> tuple[Any, ...]:
        return encode_trigger(job.trigger), encode_definition(job), job.fingerprint, self._now
