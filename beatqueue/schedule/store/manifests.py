"""What each version of the code declares, and when each definition was first seen."""

from collections.abc import Collection, Mapping

import msgspec
from sqlalchemy import Connection, delete, insert, select

from beatqueue.schedule.jobs import Job
from beatqueue.schedule.store.tables import manifests

# Kept so that an old version which restarts is not taken for a new one.
DEAD_MANIFESTS_KEPT = 10

type Entries = dict[int, tuple[int, int]]  # schedule key: (fingerprint, first seen)


class Manifests:
    def __init__(self, connection: Connection, namespace: str) -> None:
        self._connection = connection
        self._namespace = namespace
        self._ours = manifests.c.namespace == namespace

    def any(self) -> bool:
        """Whether a scheduler has ever run."""
        return self._connection.scalar(select(manifests.c.digest).where(self._ours).limit(1)) is not None

    def load(self, digest: int) -> Entries:
        query = select(manifests.c.entries).where(self._ours, manifests.c.digest == digest)
        entries: Entries = msgspec.json.decode(self._connection.scalar(query) or "{}", type=Entries)
        return entries

    def add(self, digest: int, jobs: Mapping[int, Job], live: Collection[int], now: int) -> None:
        newest_first = select(manifests.c.digest).where(self._ours).order_by(manifests.c.created_at.desc())
        known = self._connection.scalars(newest_first).all()
        if digest in known:
            return
        entries = {key: (job.fingerprint, now) for key, job in jobs.items()}
        for earlier in known:
            for key, entry in self.load(earlier).items():
                if key in entries and entries[key][0] == entry[0]:
                    entries[key] = min(entries[key], entry)
        row = {"namespace": self._namespace, "digest": digest, "created_at": now}
        self._connection.execute(insert(manifests), {**row, "entries": msgspec.json.encode(entries).decode()})
        surplus = [earlier for earlier in known if earlier not in live][DEAD_MANIFESTS_KEPT:]
        self._connection.execute(delete(manifests).where(self._ours, manifests.c.digest.in_(surplus)))
