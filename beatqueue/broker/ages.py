"""The longest that each queue's oldest task was seen to wait, by minute, for a day."""

from contextlib import suppress
from datetime import UTC, datetime

import msgspec

from beatqueue.broker import census
from beatqueue.broker.counts import MINUTES_KEPT
from beatqueue.broker.envelope import Summary
from beatqueue.broker.errors import ServerFull
from beatqueue.broker.partitions import lanes_of
from beatqueue.broker.server import MICROSECONDS, Server

# A little less than a housekeeper's period, so that a lone one never waits for its own turn to end.
TURN_SECONDS = 9
QUEUES_PER_MINUTE = 20

type Ages = dict[str, float]

_decode = msgspec.json.Decoder(tuple[int, dict[str, float]]).decode


def sample(server: Server) -> None:
    """Housekeepers take turns. A full server has more need of its memory."""
    with suppress(ServerFull):
        if server.call("SET", server.keys.own("ages-turn"), 1, "NX", "EX", TURN_SECONDS):
            now = server.now() / MICROSECONDS
            if ages := _measure(server, datetime.fromtimestamp(now, UTC)):
                _note(server, int(now // 60), ages)


def read_minutes(server: Server, how_many: int) -> dict[int, Ages]:
    """By minute since the epoch, oldest first. In seconds."""
    latest = server.now() // MICROSECONDS // 60
    return _read(server, range(latest - how_many + 1, latest + 1))


def ready_since(task: Summary, now: datetime) -> datetime | None:
    if task.eta is None:
        return task.sent_at
    return max(task.eta, task.sent_at or task.eta) if task.eta <= now else None


def _measure(server: Server, now: datetime) -> Ages:
    ages: Ages = {}
    lanes = lanes_of(server, census.declared_queues(server))
    for lane, measure in census.measure(server, lanes):
        for since in filter(None, (ready_since(task, now) for task in measure.front)):
            ages[lane.queue] = max(ages.get(lane.queue, 0), round((now - since).total_seconds(), 1))
    return ages


def _note(server: Server, minute: int, ages: Ages) -> None:
    earlier = _read(server, range(minute, minute + 1))[minute]
    longest = earlier | {queue: max(age, earlier.get(queue, 0)) for queue, age in ages.items()}
    kept = sorted(longest.items(), key=lambda item: item[1])[-QUEUES_PER_MINUTE:]
    server.call(
        "HSET", server.keys.own("ages"), minute % MINUTES_KEPT, msgspec.json.encode((minute, dict(kept)))
    )


def _read(server: Server, minutes: range) -> dict[int, Ages]:
    stored = server.call("HMGET", server.keys.own("ages"), *(minute % MINUTES_KEPT for minute in minutes))
    found = dict(map(_decode, filter(None, stored)))
    return {minute: found.get(minute, {}) for minute in minutes}
