"""What replicas tell each other through Valkey, so that they can do without the database."""

import msgspec

from beatqueue.broker.server import Server
from beatqueue.schedule.clock import SECOND
from beatqueue.schedule.declarations import Declarations
from beatqueue.schedule.jobs import encode_trigger

ANNOUNCE_EVERY = 5 * SECOND
# Longer than a frozen database can hold a replica up.
LAPSES_AFTER = 20 * SECOND
_WITH_DATABASE = b"with-database"


class Presence:
    """One hash. The field `<replica> <code>` is when that replica last spoke."""

    def __init__(self, server: Server, namespace: str, replica_id: int) -> None:
        self._server = server
        self._key = server.keys.own(f"presence:{namespace}")
        self._triggers_key = server.keys.own(f"triggers:{namespace}")
        self._replica_id = replica_id
        self._field: bytes | None = None
        self._said: tuple[int, bool] | None = None
        self._announce_at = 0
        self._triggers: dict[bytes, dict[int, str]] = {}

    def announce(self, code: Declarations, now: int, has_database: bool) -> None:
        said = (code.digest, has_database)
        if said == self._said and now < self._announce_at:
            return
        call, field = self._server.call, b"%d %d" % (self._replica_id, code.digest)
        if said != self._said and not has_database:
            triggers = {key: encode_trigger(job.trigger) for key, job in code.jobs.items()}
            call("HSET", self._triggers_key, field, msgspec.json.encode(triggers))
        call("HSET", self._key, field, now, *((_WITH_DATABASE, now) if has_database else ()))
        gone = [other for other, at in self._replicas().items() if now - at > LAPSES_AFTER]
        self._forget(*gone, *([self._field] if self._field not in (None, field) else []))
        self._field, self._said, self._announce_at = field, said, now + ANNOUNCE_EVERY

    def leave(self) -> None:
        self._forget(self._field)

    def last_had_database(self) -> int | None:
        """When any replica was last at work with the database."""
        at = self._server.call("HGET", self._key, _WITH_DATABASE)
        return int(at) if at else None

    def of_other_code(self, code: Declarations, now: int) -> list[dict[int, str] | None]:
        """The triggers of each live replica that runs other code. None if it has not told them yet."""
        others = [
            field
            for field, at in self._replicas().items()
            if now - at <= LAPSES_AFTER and not field.endswith(b" %d" % code.digest)
        ]
        for field in others:
            if field not in self._triggers and (text := self._server.call("HGET", self._triggers_key, field)):
                self._triggers[field] = msgspec.json.decode(text, type=dict[int, str])
        self._triggers = {field: self._triggers[field] for field in others if field in self._triggers}
        return list(map(self._triggers.get, others))

    def _replicas(self) -> dict[bytes, int]:
        if not (fields := [field for field in self._server.call("HKEYS", self._key) if b" " in field]):
            return {}
        times = self._server.call("HMGET", self._key, *fields)
        return {field: int(at) for field, at in zip(fields, times, strict=True) if at}

    def _forget(self, *fields: bytes | None) -> None:
        if known := list(filter(None, fields)):
            for key in (self._triggers_key, self._key):
                self._server.call("HDEL", key, *known)
