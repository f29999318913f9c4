"""On Cluster: the order in which a consumer visits shards, so that priorities hold across them."""

import math
import random
import time
from collections.abc import Iterator, Sequence
from weakref import WeakKeyDictionary

from beatqueue.broker.keys import Lane
from beatqueue.broker.partitions import partitions_of
from beatqueue.broker.server import Server

# For this long, a busy consumer believes that a list is still empty.
BELIEVE_SECONDS = 0.05
MOST_REMEMBERED = 10_000

# By the first lane of a partition: how many of its lists were empty, most urgent first, and until when.
_emptiness: WeakKeyDictionary[Server, dict[Lane, tuple[int, float]]] = WeakKeyDictionary()


def places_by_shard(server: Server, queues: Sequence[str]) -> dict[Server, dict[Lane, float]]:
    """The partitions on each shard, each with its place in the order of the queues."""
    found: dict[Server, dict[Lane, float]] = {}
    for place, queue in enumerate(queues):
        for partition in partitions_of(server, queue, fresh=False):
            lane = Lane(queue, "", partition)
            found.setdefault(server.shard_of(lane), {})[lane] = place + random.random()
    return found


def forget_emptiness(server: Server, lanes: Sequence[Lane]) -> None:
    for lane in lanes:
        _emptiness.get(server, {}).pop(lane, None)


class Stop:
    """One shard's part of a fetch. Each of its lists has a rank among those of all the stops."""

    def __init__(self, shard: Server, places: dict[Lane, float], steps: int, width: int) -> None:
        self.shard, self.lanes = shard, list(places)
        self.ranks = [step * width + place for step in range(steps) for place in places.values()]
        # The position of its first list that may have messages.
        self.first = 0
        # How many of its lists come before every list of another stop that may have messages.
        self.reach = 0
        self.was_visited = False

    @property
    def rank(self) -> float:
        return self.ranks[self.first] if self.first < len(self.ranks) else math.inf


class Round:
    def __init__(self, server: Server, queues: Sequence[str], suffixes: Sequence[str], notices: bool) -> None:
        self._known = _emptiness.setdefault(server, {})
        if len(self._known) > MOST_REMEMBERED:
            self._known.clear()
        # Notices are looked for on every visit, and go with the most urgent step.
        self._steps, self._extra = len(suffixes) - notices, int(notices)
        self._stops = [
            Stop(shard, places, self._steps, len(queues))
            for shard, places in places_by_shard(server, queues).items()
        ]
        now = time.monotonic()
        for stop in self._stops:
            beliefs = (self._known.get(lane, (0, 0)) for lane in stop.lanes)
            stop.first = len(stop.lanes) * min(steps if now < until else 0 for steps, until in beliefs)

    def __iter__(self) -> Iterator[Stop]:
        """The stop with the most urgent list, again and again. Each needs a `report`."""
        while (stop := min(self._stops, key=lambda stop: stop.rank, default=None)) and stop.rank < math.inf:
            rival = min((other.rank for other in self._stops if other is not stop), default=math.inf)
            stop.reach = sum(rank <= rival for rank in stop.ranks) + self._extra * len(stop.lanes)
            yield stop

    def doubt(self) -> None:
        """Visit after all the stops that were only believed to be empty."""
        for stop in self._stops:
            if not stop.was_visited:
                stop.first = 0

    def report(self, stop: Stop, first_with_messages: int, due_in: float) -> None:
        """The position counts from 0, and is -1 if all were empty."""
        stop.was_visited, width = True, len(stop.lanes)
        stop.first = max(first_with_messages - self._extra * width, 0)
        if first_with_messages < 0:
            stop.first = len(stop.ranks)
        belief = stop.first // width, time.monotonic() + min(BELIEVE_SECONDS, due_in)
        self._known |= dict.fromkeys(stop.lanes, belief)
