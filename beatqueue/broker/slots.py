"""The broker's memory of the schedule slots that it has accepted."""

from collections.abc import Iterable, Sequence
from itertools import batched
from typing import NamedTuple

from beatqueue.broker.server import SCAN_PAGE, Server


class Slot(NamedTuple):
    """Times are microseconds since the epoch. No slot at or before `settled` is accepted again."""

    schedule: str
    at: int
    settled: int


def forget_slots(server: Server, schedules: Iterable[str]) -> None:
    for page in batched(schedules, SCAN_PAGE, strict=False):
        for shard in server.shards:
            shard.call("HDEL", shard.keys.slots, *page)


def read_records(server: Server, schedules: Sequence[str]) -> list[bytes]:
    """For each schedule, the times that the broker remembers, as text with spaces between."""
    by_shard = [shard.call("HMGET", shard.keys.slots, *schedules) for shard in server.shards]
    return [b" ".join(filter(None, records)) for records in zip(*by_shard, strict=True)]
