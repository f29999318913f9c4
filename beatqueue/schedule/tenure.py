"""One database per app: Valkey records which database schedules a namespace, and when it last did."""

from collections.abc import Callable
from typing import Any, NamedTuple

from beatqueue.schedule.clock import SECOND

LAPSES_AFTER = 5 * SECOND

# KEYS: the record. ARGV: this database's identity, its description, microseconds until a tenure lapses.
# A scheduler that cannot reach its database gives no identity, and is only noted as alive.
# Returns: the server's time, the holder's identity and description, when the holder before it was last seen.
_RENEW = """
local time = redis.call('TIME')
local now = time[1] .. string.format('%06d', time[2])
local holder, seen_at = unpack(redis.call('HMGET', KEYS[1], 'identity', 'seen_at'))
redis.call('HSET', KEYS[1], 'alive_at', now)
if holder == ARGV[1] then
  redis.call('HSET', KEYS[1], 'seen_at', now)
elseif ARGV[1] == '' then
  return {now, '', '', 0}
elseif not holder or now - seen_at > tonumber(ARGV[3]) then
  redis.call('HSET', KEYS[1], 'identity', ARGV[1], 'description', ARGV[2], 'seen_at', now,
    'predecessor_seen_at', seen_at or 0)
end
return {now, unpack(redis.call('HMGET', KEYS[1], 'identity', 'description', 'predecessor_seen_at'))}
"""
# Also runs on a server that is full.
_READ = """#!lua flags=no-writes
local time = redis.call('TIME')
local now = time[1] .. string.format('%06d', time[2])
return {now, unpack(redis.call('HMGET', KEYS[1], 'identity', 'description', 'seen_at', 'alive_at'))}
"""


class Tenure(NamedTuple):
    now: int
    # Describes the other database that schedules this app, if there is one.
    rival: str | None = None
    # When a scheduler on another database was last seen, if this database took over from one.
    predecessor_seen_at: int = 0


class Record(NamedTuple):
    now: int
    identity: str
    description: str
    seen_at: int
    # When any scheduler last turned, with a database or without.
    alive_at: int


def record_name(namespace: str) -> str:
    return f"database:{namespace}"


def renew(call: Callable[..., Any], key: Any, identity: str, description: str) -> Tenure:
    now, holder, held_by, predecessor = call("EVAL", _RENEW, 1, key, identity, description, LAPSES_AFTER)
    return Tenure(int(now), None if holder == identity.encode() else held_by.decode(), int(predecessor))


def read(call: Callable[..., Any], key: Any) -> Record:
    now, identity, description, seen_at, alive_at = (value or b"" for value in call("EVAL", _READ, 1, key))
    return Record(int(now), identity.decode(), description.decode(), int(seen_at or 0), int(alive_at or 0))
