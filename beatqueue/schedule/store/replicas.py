"""Which replicas are alive, and which version of the code each one runs."""

import os
import secrets
import socket
from collections.abc import Sequence
from typing import NamedTuple

import msgspec
from sqlalchemy import ColumnElement, Connection, delete, insert, select, update

from beatqueue.schedule.clock import HOUR, SECOND
from beatqueue.schedule.refusals import Refusal
from beatqueue.schedule.store.database import Database
from beatqueue.schedule.store.tables import namespaces, replicas

DEAD_AFTER = 5 * SECOND
FORGOTTEN_AFTER = HOUR


class Fleet(NamedTuple):
    """While this stays the same, no deploy has anything to change."""

    manifests: frozenset[int]
    revision: int | None
    includes_this_replica: bool


def is_live(namespace: str, now: int) -> ColumnElement[bool]:
    return (replicas.c.namespace == namespace) & (replicas.c.seen_at > now - DEAD_AFTER)


class Replica:
    """This process, as the others see it."""

    def __init__(self, database: Database, namespace: str) -> None:
        self.id = secrets.randbits(63)
        self.database = database
        self.namespace = namespace

    def join(self, connection: Connection, manifest: int, now: int) -> None:
        long_dead = (replicas.c.namespace == self.namespace) & (replicas.c.seen_at < now - FORGOTTEN_AFTER)
        connection.execute(delete(replicas).where(long_dead | (replicas.c.id == self.id)))
        name = f"{os.getpid()}@{socket.gethostname()}"
        row = {"id": self.id, "namespace": self.namespace, "name": name, "manifest": manifest, "seen_at": now}
        connection.execute(insert(replicas), row)

    def tell_refusals(self, connection: Connection, refusals: Sequence[Refusal]) -> None:
        if refusals:
            text = msgspec.json.encode(refusals).decode()
            connection.execute(update(replicas).where(replicas.c.id == self.id).values(refusals=text))

    def beat(self, now: int) -> None:
        with self.database.write() as connection:
            connection.execute(update(replicas).where(replicas.c.id == self.id).values(seen_at=now))

    def leave(self) -> None:
        with self.database.write() as connection:
            connection.execute(delete(replicas).where(replicas.c.id == self.id))

    def fleet(self, connection: Connection, now: int) -> Fleet:
        query = select(replicas.c.id, replicas.c.manifest).where(is_live(self.namespace, now))
        live = {row.id: row.manifest for row in connection.execute(query)}
        revision = select(namespaces.c.revision).where(namespaces.c.name == self.namespace)
        return Fleet(frozenset(live.values()), connection.scalar(revision), self.id in live)
