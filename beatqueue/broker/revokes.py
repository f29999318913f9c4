"""Revokes that outlast the memory of workers."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import batched

from beatqueue.broker.delays import hasten, waiting_lanes
from beatqueue.broker.server import SCAN_PAGE, Server, pairs

KEEP_COUNT = 100_000


def stamp_subject(header: str, value: object) -> str:
    return f"\n{header}\n{value}"


def revoke_tasks(server: Server, task_ids: Sequence[str]) -> int:
    """Delayed tasks go to a worker at once, which ends them as revoked. Return how many did."""
    remember(server, task_ids)
    return sum(hasten(server, lane, task_ids, revoked=True) for lane in waiting_lanes(server))


def remember(server: Server, subjects: Iterable[str]) -> None:
    """A subject is a task id, or a `stamp_subject`."""
    for page in batched(subjects, SCAN_PAGE, strict=False):
        keys = server.keys
        latest = server.run("revoke", (keys.revoked, keys.control), {"subjects": page, "most": KEEP_COUNT})
        for shard in server.shards[1:]:
            shard.run("announce_revoke", (keys.control,), latest)


def read_revokes(server: Server, after: int) -> Iterator[tuple[str, int]]:
    """Each subject with its time, oldest first."""
    window = ("+inf", "BYSCORE", "WITHSCORES", "LIMIT", 0, 10 * SCAN_PAGE)
    while page := server.call("ZRANGE", server.keys.revoked, f"({after}", *window):
        for subject, score in pairs(page):
            after = int(float(score))
            yield subject.decode(), after
