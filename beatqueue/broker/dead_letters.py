"""Messages that will not run again unless somebody replays them."""

import logging
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from enum import StrEnum
from typing import Any, NamedTuple

import msgspec

from beatqueue.broker import counts
from beatqueue.broker.envelope import Stamp, Summary
from beatqueue.broker.keys import NOTICES, Lane
from beatqueue.broker.leases import Leases, lane_of, serial_of
from beatqueue.broker.locks import digest
from beatqueue.broker.server import SCAN_PAGE, Server, microseconds, pairs
from beatqueue.telemetry import hooks

logger = logging.getLogger(__name__)

KEEP_DAYS = 14
KEEP_COUNT = 5000
KEEP_BYTES = 16 * 1024 * 1024
MAX_ERROR_CHARACTERS = 1000
MAX_TRACEBACK_CHARACTERS = 4000
REPORT_TRIMS_EVERY_SECONDS = 60

# The most that a task's own `keep_failed` or `keep_completed` can ask for.
MAX_KEEP_DAYS = 366
MAX_KEEP_COUNT = 1_000_000
MAX_KEEP_BYTES = 256 * 1024 * 1024
# In place of a reason, for the boxes of tasks that ask to be kept once they succeed.
COMPLETED = "completed"

_BOUNDS = {"age": microseconds(KEEP_DAYS * 24 * 3600), "count": KEEP_COUNT, "bytes": KEEP_BYTES}
_next_trim_report: dict[str, float] = {}


class Reason(StrEnum):
    FAILED = "failed"
    WORKER_LOST = "worker-lost"
    TOO_MANY_DELIVERIES = "too-many-deliveries"
    INVALID = "invalid"
    UNKNOWN_TASK = "unknown-task"
    REJECTED = "rejected"


class Box(NamedTuple):
    """The letters of one queue that died for one reason. Each box has its own bounds."""

    reason: str
    queue: str
    # From `Keep.policy`, if the box is one task's own.
    policy: str = ""
    partition: int = 0

    def lane(self, suffix: str = "") -> Lane:
        return Lane(self.queue, suffix, self.partition)

    def __str__(self) -> str:
        return f"{self.reason}{self.policy}:{self.queue}"

    @property
    def bounds(self) -> dict[str, int]:
        if not self.policy:
            return _BOUNDS
        count, seconds, _ = self.policy.split()
        return {"age": microseconds(float(seconds)), "count": int(count), "bytes": MAX_KEEP_BYTES}


class Keep(NamedTuple):
    """How many of a task's messages to keep, and for how long."""

    most: int = MAX_KEEP_COUNT
    seconds: float = MAX_KEEP_DAYS * 24 * 3600

    def policy(self, task: str) -> str:
        return f" {self.most} {self.seconds} {digest(task)}"


class Cover(msgspec.Struct, frozen=True):
    """All of a letter but its message and time."""

    suffix: str
    task_id: str | None
    task: str | None
    worker: str
    error: str
    traceback: str


class Letter(NamedTuple):
    died: int
    id: str
    box: Box
    cover: Cover


class Death(NamedTuple):
    reason: str
    error: str
    traceback: str = ""
    # Whether Celery has yet to hear of it, so that a worker must store the result and call errbacks.
    notify: bool = True
    keep: Keep | None = None


def bury(
    leases: Leases, token: str, summary: Summary, worker: str, death: Death, if_mark: str | None = None
) -> bool:
    """Return whether the lease was still held."""
    lane, keys = lane_of(token), leases.server.keys
    policy = death.keep.policy(summary.task or "") if death.keep else ""
    box = Box(death.reason, lane.queue, policy, lane.partition)
    error = _storable(death.error[:MAX_ERROR_CHARACTERS])
    traceback = _storable(death.traceback[-MAX_TRACEBACK_CHARACTERS:])
    cover = Cover(lane.suffix, summary.task_id, summary.task, worker, error, traceback)
    request = leases.guard | {
        "token": token,
        "box": str(box),
        "id": _letter_id(leases, token),
        "bounds": box.bounds,
    }
    if if_mark is not None:
        request["mark"] = if_mark
    if death.notify and summary.task_id and lane.suffix != NOTICES:
        request["notice"] = str(Stamp(dead=death.reason))
    names = (*leases.keys, *keys.for_box(str(box)), *keys.for_lane(box.lane(NOTICES)))
    trimmed = leases.server.shard_of(lane).run("bury", names, request, msgspec.json.encode(cover))
    if trimmed is None:
        return False
    if death.reason == COMPLETED:
        return True
    counts.add(leases.server, {(counts.End.DEAD, lane.queue): 1})
    # The worker that takes a notice counts that death, as this process may be a keeper, which has no SDK.
    if "notice" not in request:
        hooks.observer.task_died(lane.queue, summary.task, death.reason)
    logger.warning(
        "Task %r[%r] is a dead letter of queue %r (%s).",
        summary.task,
        summary.task_id,
        lane.queue,
        death.reason,
    )
    _report_trim(leases.server, box, trimmed)
    return True


def withdraw(leases: Leases, tokens: Sequence[str]) -> int:
    """Take back the `worker-lost` letters of tasks that turned out to finish. Return how many there were."""
    by_box = defaultdict(list)
    for token in tokens:
        lane = lane_of(token)
        by_box[Box(Reason.WORKER_LOST, lane.queue, "", lane.partition)].append(_letter_id(leases, token))
    extra = {"notice": str(Stamp(dead=Reason.WORKER_LOST))}
    return sum(_exhume(leases.server, box, box.lane(NOTICES), ids, extra) for box, ids in by_box.items())


def delete(server: Server, box: Box, ids: Sequence[str]) -> int:
    return _exhume(server, box, box.lane(), ids, {})


def trim_all(server: Server) -> None:
    for box in boxes(server) + boxes(server, completed=True):
        while trimmed := server.shard_of(box.lane()).run(
            "trim", server.keys.for_box(str(box)), {"box": str(box), "bounds": box.bounds}
        ):
            _report_trim(server, box, trimmed)


def boxes(server: Server, completed: bool = False) -> list[Box]:
    found = (
        _parse_box(shard, name)
        for shard in server.shards
        for name in shard.call("HKEYS", shard.keys.dead_bytes)
    )
    return [box for box in found if (box.reason == COMPLETED) == completed]


def count_letters(server: Server, box: Box) -> int:
    return int(server.shard_of(box.lane()).call("ZCARD", server.keys.dead_index(str(box))))


def count_trimmed(server: Server) -> Counter[str]:
    """By queue: the letters that the bounds have dropped."""
    by_queue: Counter[str] = Counter()
    for shard in server.shards:
        for name, count in pairs(shard.call("HGETALL", shard.keys.dead_trimmed)):
            if (box := _parse_box(shard, name)).reason != COMPLETED:
                by_queue[box.queue] += int(count)
    return by_queue


def read_letters(server: Server, box: Box) -> Iterator[Letter]:
    """Newest first, and only those that were there at the start."""
    server = server.shard_of(box.lane())
    index, letters = server.keys.dead_index(str(box)), server.keys.dead_letters(str(box))
    # By time, not by rank, so that letters that come meanwhile do not shift the pages.
    until, seen_at_that_time = 2**53, 0
    window = ("-inf", "BYSCORE", "REV", "WITHSCORES", "LIMIT")
    while page := server.call("ZRANGE", index, until, *window, seen_at_that_time, SCAN_PAGE):
        covers = server.call("HMGET", letters, *page[::2])
        for (name, score), cover in zip(pairs(page), covers, strict=True):
            died = int(float(score))
            until, seen_at_that_time = died, seen_at_that_time + 1 if died == until else 1
            if cover is not None:
                yield Letter(died, name.decode(), box, msgspec.json.decode(cover, type=Cover))


def read_message(server: Server, box: Box, letter_id: str) -> bytes | None:
    server = server.shard_of(box.lane())
    message: bytes | None = server.call("HGET", server.keys.dead_letters(str(box)), f"{letter_id}:message")
    return message


def _exhume(server: Server, box: Box, lane: Lane, ids: Sequence[str], extra: dict[str, Any]) -> int:
    keys = (*server.keys.for_box(str(box)), *server.keys.for_lane(lane))
    return int(server.shard_of(lane).run("exhume", keys, {"box": str(box), "ids": ids, **extra}))


def _letter_id(leases: Leases, token: str) -> str:
    return f"{leases.holder}-{serial_of(token)}"


def _parse_box(shard: Server, name: bytes) -> Box:
    kind, queue = name.decode().split(":", 1)
    reason, space, policy = kind.partition(" ")
    return Box(reason, queue, space + policy, shard.partition_here(queue))


def _storable(text: str) -> str:
    """An error may quote a lone surrogate, which JSON cannot hold."""
    return text.encode(errors="backslashreplace").decode()


def _report_trim(server: Server, box: Box, trimmed: int) -> None:
    now = time.monotonic()
    if trimmed and not box.policy and now >= _next_trim_report.get(str(box), 0):
        _next_trim_report[str(box)] = now + REPORT_TRIMS_EVERY_SECONDS
        logger.warning(
            "The oldest %s dead letters of queue %r were dropped (%s so far): "
            "%d days, %d letters or %d MiB are kept.",
            box.reason,
            box.queue,
            int(server.shard_of(box.lane()).call("HGET", server.keys.dead_trimmed, str(box)) or trimmed),
            KEEP_DAYS,
            KEEP_COUNT,
            KEEP_BYTES // 2**20,
        )
