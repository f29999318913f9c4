"""Locks that keep a task from being queued twice: `unique`, `debounce` and jobs that must not overlap."""

import hashlib
import json
import secrets
from collections.abc import Mapping
from typing import Annotated, Any, Literal, NamedTuple

import msgspec

from beatqueue.broker.errors import BrokerError
from beatqueue.broker.server import Server, microseconds

UNIQUE_HEADER = "beatqueue_unique"
DEBOUNCE_HEADER = "beatqueue_debounce"
MAX_SECONDS = 10 * 366 * 86400

type Seconds = Annotated[float, msgspec.Meta(gt=0, le=MAX_SECONDS)]

_last_unlocked: list[Server] = []


class _Unique(msgspec.Struct):
    key: str
    until: Literal["started", "finished"] | Seconds = "finished"


class _Debounce(msgspec.Struct):
    key: str
    seconds: Seconds


class Lock(NamedTuple):
    name: str
    lasts: Literal["started", "finished", "period", "debounce"]
    seconds: float = 0
    is_retry: bool = False

    def attach(self, message: bytes, task_id: str) -> tuple[bytes, dict[str, Any]]:
        """Return the message with the lock's tag, and the lock as the send script takes it."""
        nonce = secrets.token_hex(8)
        request: dict[str, Any] = {
            "name": self.name,
            "nonce": nonce,
            "lasts": self.lasts,
            "is_retry": self.is_retry,
        }
        request["id_json"] = json.dumps(task_id)
        if self.lasts == "period":
            request["period"] = microseconds(self.seconds)
        return b'{"beatqueue-lock":"%b %b",%b' % (self.name.encode(), nonce.encode(), message[1:]), request


def digest(key: str) -> str:
    """Keys may be long, and may hold what should not show in the name of anything."""
    return hashlib.blake2b(key.encode(errors="surrogatepass"), digest_size=16).hexdigest()


def lock_of(headers: Mapping[str, Any]) -> Lock | None:
    unique, debounce, is_retry = (
        headers.get(UNIQUE_HEADER),
        headers.get(DEBOUNCE_HEADER),
        headers.get("retries"),
    )
    try:
        if debounce is not None and not is_retry:
            wanted = msgspec.convert(debounce, _Debounce)
            return Lock(digest(f"debounce {wanted.key}"), "debounce", wanted.seconds)
        if unique is None:
            return None
        rule = msgspec.convert(unique, _Unique)
    except msgspec.ValidationError as error:
        raise BrokerError(f"The {UNIQUE_HEADER} or {DEBOUNCE_HEADER} header is invalid: {error}") from None
    if isinstance(rule.until, str):
        return Lock(digest(rule.key), rule.until, is_retry=bool(is_retry))
    # A period runs from the first send.
    return None if is_retry else Lock(digest(rule.key), "period", rule.until)


def unlock(server: Server, key: str, task_id: str) -> None:
    """A lock lapses by itself with its task's lease. This frees it sooner: before the result is stored."""
    keys, request = (server.keys.locks, server.keys.lock_reviews), {"name": digest(key), "owner": task_id}
    # On Cluster, it is most likely where the last one was.
    for shard in sorted(server.shards, key=lambda shard: shard not in _last_unlocked):
        if shard.run("unlock", keys, request):
            _last_unlocked[:] = [shard]
            return


def is_recorded(server: Server, key: str) -> bool:
    """True while a lock is held, and from when it lapses until it is reviewed."""
    return any(shard.call("HEXISTS", shard.keys.locks, digest(key)) for shard in server.shards)


def review(server: Server) -> int:
    """Clear away one batch of lapsed locks. Return how many were looked at."""
    return int(server.run("review_locks", (server.keys.locks, server.keys.lock_reviews), {}))
