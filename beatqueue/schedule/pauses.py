"""A copy in Valkey of which schedules from code are paused or resumed, for when the database is away."""

import msgspec
from sqlalchemy import select

from beatqueue.broker.server import Server
from beatqueue.schedule.store.database import Database
from beatqueue.schedule.store.tables import namespaces, schedules


def copy_pauses(database: Database, server: Server, namespace: str, now: int) -> None:
    """Two look-ups if the copy is current. Of two that race the older may win, until the next call."""
    key, column = _key(server, namespace), schedules.c
    current = select(namespaces.c.identity, namespaces.c.overrides_revision)
    overridden = select(column.key, column.override).where(
        column.namespace == namespace, column.overridden_at.is_not(None), column.fingerprint.is_not(None)
    )
    copied = server.call("HGET", key, "version")
    with database.read() as connection:
        version = repr(connection.execute(current.where(namespaces.c.name == namespace)).first()).encode()
        if version == copied:
            return
        overrides = {row.key: row.override for row in connection.execute(overridden)}
    server.call("HSET", key, "version", version, "at", now, "overrides", msgspec.json.encode(overrides))


def last_known_pauses(server: Server, namespace: str) -> dict[int, bool]:
    """By schedule key: False if it is paused, True if it is resumed."""
    text = server.call("HGET", _key(server, namespace), "overrides")
    return msgspec.json.decode(text or b"{}", type=dict[int, bool])


def pauses_changed_at(server: Server, namespace: str) -> int:
    return int(server.call("HGET", _key(server, namespace), "at") or 0)


def _key(server: Server, namespace: str) -> str:
    return server.keys.own(f"pauses:{namespace}")
