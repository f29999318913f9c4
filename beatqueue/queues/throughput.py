"""How many tasks have ended, and how long tasks have waited."""

from collections import Counter
from collections.abc import Sequence
from datetime import datetime, timedelta

from beatqueue.broker import ages, counts
from beatqueue.broker.counts import MINUTES_KEPT, Counts, End
from beatqueue.broker.server import Server, microseconds
from beatqueue.queues.records import Ends, Throughput, moment


def read_throughput(server: Server, queues: Sequence[str], minutes: int) -> list[Throughput]:
    _check_range(minutes)
    ever, recent = counts.read_totals(server), Counter[tuple[End, str]]()
    by_minute = {
        moment(microseconds(60 * minute)): ends
        for minute, ends in counts.read_minutes(server, minutes).items()
    }
    for ends in by_minute.values():
        recent.update(ends)
    return [
        Throughput(
            queue,
            _ends_of(queue, ever),
            _ends_of(queue, recent),
            tuple((start, _ends_of(queue, ends)) for start, ends in by_minute.items()),
        )
        for queue in queues
    ]


def read_ages(server: Server, minutes: int) -> dict[datetime, dict[str, timedelta]]:
    _check_range(minutes)
    return {
        moment(microseconds(60 * minute)): {queue: timedelta(seconds=age) for queue, age in longest.items()}
        for minute, longest in ages.read_minutes(server, minutes).items()
    }


def _check_range(minutes: int) -> None:
    if not 1 <= minutes <= MINUTES_KEPT:
        raise ValueError(
            f"Throughput is kept by the minute, for {MINUTES_KEPT // 60} hours. Ask for a time in that range."
        )


def _ends_of(queue: str, ends: Counts) -> Ends:
    return Ends(ends[End.COMPLETED, queue], ends[End.RETRIED, queue], ends[End.DEAD, queue])
