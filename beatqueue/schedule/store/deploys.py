"""Making the stored schedules agree with what the live replicas declare."""

import logging
from collections.abc import Mapping

from sqlalchemy import Connection, func, select, update

from beatqueue.schedule.declarations import Declarations
from beatqueue.schedule.jobs import Job
from beatqueue.schedule.refusals import Refusal
from beatqueue.schedule.store.database import LONG_STALL_MS, Database
from beatqueue.schedule.store.definitions import Definitions, one_at_a_time
from beatqueue.schedule.store.manifests import Manifests
from beatqueue.schedule.store.replicas import Fleet, Replica
from beatqueue.schedule.store.tables import namespaces, schedules

logger = logging.getLogger(__name__)

ID_IS_TAKEN = "a schedule made at run time has its id. Remove that one, or give this one another"


def deploy(replica: Replica, code: Declarations, since: int, now: int) -> Fleet:
    """Write those of the code's jobs that win, and retire what no live replica declares.

    A schedule that is new, or comes back, starts with its first slot after `since`.
    """
    with replica.database.write(LONG_STALL_MS) as connection:
        # So that no deploy acts on an older view of the fleet than the one before it.
        one_at_a_time(connection, replica.namespace)
        replica.join(connection, code.digest, now)
        live = replica.fleet(connection, now).manifests
        manifests = Manifests(connection, replica.namespace)
        manifests.add(code.digest, code.jobs, live, now)
        changes = _Changes(connection, replica.namespace, code.jobs)
        changes.find(*_compare(manifests, code.digest, live))
        for refusal in changes.refusals:
            logger.error("%s", refusal)
        replica.tell_refusals(connection, [*code.refusals, *changes.refusals])
        if any(counts := changes.write(Definitions(connection, replica.namespace, since, now))):
            logger.info("Schedules: %d added, %d changed, %d retired.", *counts)
            ours = update(namespaces).where(namespaces.c.name == replica.namespace)
            connection.execute(ours.values(revision=namespaces.c.revision + 1))
        return replica.fleet(connection, now)._replace(manifests=live)


def introduce(database: Database, namespace: str, jobs: Mapping[int, Job], now: int, whole: bool) -> None:
    """Store jobs that no scheduler has seen, so that they can be listed, paused and triggered.

    They get no next slot until one does. With `whole`, earlier introductions are brought up to date.
    """
    with database.write(LONG_STALL_MS) as connection:
        one_at_a_time(connection, namespace)
        definitions = Definitions(connection, namespace, now, now, dormant=True)
        if not whole:
            definitions.add(jobs)
        elif not Manifests(connection, namespace).any():
            changes = _Changes(connection, namespace, jobs, waking=False)
            changes.find(set(), set())
            changes.write(definitions)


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
    def __init__(
        self, connection: Connection, namespace: str, jobs: Mapping[int, Job], waking: bool = True
    ) -> None:
        self.refusals: list[Refusal] = []
        self._connection = connection
        self._namespace = namespace
        self._waking = waking
        self._new = dict(jobs)
        self._changed: dict[int, Job] = {}
        self._retired: list[int] = []

    def find(self, declared_elsewhere: set[int], outranked: set[int]) -> None:
        column = schedules.c
        dormant = column.next_slot.is_(None) & func.coalesce(column.override, column.enabled)
        stored = select(column.key, column.fingerprint, column.retired_at, dormant)
        for key, fingerprint, retired_at, is_dormant in self._connection.execute(
            stored.where(column.namespace == self._namespace)
        ):
            if (job := self._new.pop(key, None)) is None:
                if fingerprint is not None and retired_at is None and key not in declared_elsewhere:
                    self._retired.append(key)
            elif fingerprint is None and retired_at is None:
                self.refusals.append(Refusal(job.id, ID_IS_TAKEN))
            elif key not in outranked and (
                retired_at is not None or fingerprint != job.fingerprint or (is_dormant and self._waking)
            ):
                self._changed[key] = job

    def write(self, definitions: Definitions) -> tuple[int, int, int]:
        definitions.add(self._new)
        definitions.redefine(self._changed)
        definitions.retire(self._retired)
        return len(self._new), len(self._changed), len(self._retired)
