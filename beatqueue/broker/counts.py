"""How many tasks have ended in each way, by queue. A worker that is killed loses its last second."""

import time
from collections import Counter
from collections.abc import Mapping
from enum import StrEnum
from itertools import batched

from beatqueue.broker.server import Server, pairs

MINUTES_KEPT = 24 * 60
READ_PAGE = 120


class End(StrEnum):
    COMPLETED = "completed"
    RETRIED = "retried"
    DEAD = "dead"


type Counts = Counter[tuple[End, str]]


def add(server: Server, counts: Mapping[tuple[End, str], int]) -> None:
    minute = int(time.time() // 60)
    fields = {f"{end}:{queue}": number for (end, queue), number in counts.items()}
    keys = (server.keys.counts, server.keys.counts_of_minute(minute % MINUTES_KEPT))
    server.whole.run("count", keys, {"minute": minute, "counts": fields})


def read_totals(server: Server) -> Counts:
    return _parse(dict(pairs(server.call("HGETALL", server.keys.counts))))


def read_minutes(server: Server, how_many: int) -> dict[int, Counts]:
    """By minute since the epoch, oldest first. The last one is still under way."""
    latest, found = int(time.time() // 60), {}
    for page in batched(range(latest - min(how_many, MINUTES_KEPT) + 1, latest + 1), READ_PAGE, strict=False):
        keys = [server.keys.counts_of_minute(minute % MINUTES_KEPT) for minute in page]
        for minute, flat in zip(page, server.run("read_counts", keys, {}), strict=True):
            fields = dict(pairs(flat))
            found[minute] = _parse(fields if int(fields.pop(b"minute", 0)) == minute else {})
    return found


def _parse(fields: Mapping[bytes, bytes]) -> Counts:
    split = ((field.decode().split(":", 1), int(number)) for field, number in fields.items())
    return Counter({(End(end), queue): number for (end, queue), number in split})
