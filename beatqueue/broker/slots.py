"""The broker's memory of the schedule slots that it has accepted."""

from collections.abc import Iterable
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
        server.call("HDEL", server.keys.slots, *page)
