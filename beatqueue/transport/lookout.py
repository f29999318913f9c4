"""Decides when a consumer's queues are worth another fetch."""

import math
import time
from collections.abc import Callable, Sequence

from beatqueue.broker.delays import promote
from beatqueue.broker.fetching import Haul, Sources
from beatqueue.broker.server import Server
from beatqueue.transport.markers import Markers
from beatqueue.transport.poller import Poller

# Stock producers set no marker, so this bounds how long their messages wait.
POLL_SECONDS = 0.05
# While another idle consumer polls for all, this bounds only what its loss can cost.
COVERED_POLL_SECONDS = 1.0


class Lookout:
    def __init__(
        self,
        server: Server,
        poller: Poller,
        strategy: str,
        on_marker: Callable[[], None],
        notices: bool = False,
    ) -> None:
        # When the next fetch might find something.
        self.fetch_at = math.inf
        self._server = server
        self._strategy = strategy
        self._on_marker = on_marker
        self._notices = notices
        self._markers = Markers(server, poller, self._on_woken)
        self.sources = self.nothing = Sources(server.keys, ())

    def follow(self, queues: Sequence[str]) -> None:
        self.close()
        self._read_in_order(sorted(queues) if self._strategy == "sorted" else queues)
        self.fetch_at = 0 if queues else math.inf

    def saw(self, haul: Haul, asked: int) -> None:
        """Learn from a fetch of `asked` messages."""
        now, queues = time.monotonic(), self.sources.queues
        if not queues:
            return
        # Where a queue has a limit, a fetch takes only one.
        is_full = len(haul.fetched) >= (1 if haul.limited_queues else asked) or haul.first_with_messages >= 0
        self.fetch_at = 0 if is_full else now + (COVERED_POLL_SECONDS if haul.is_covered else POLL_SECONDS)
        for lane, wait in haul.coming:
            if lane.queue in queues:
                if wait <= 0:
                    promote(self._server, lane)
                self.fetch_at = min(self.fetch_at, now + wait)
        if (
            haul.fetched
            and self._strategy == "round_robin"
            and (served := haul.fetched[-1].lane.queue) in queues[:-1]
        ):
            turn = queues.index(served) + 1
            self._read_in_order(queues[turn:] + queues[:turn])

    def block(self) -> None:
        """Ask to hear of the next message. Only a consumer that can take it should."""
        if self.sources.queues:
            self._markers.block(self.sources.queues)

    def close(self) -> None:
        self._markers.close()

    def _read_in_order(self, queues: Sequence[str]) -> None:
        self.sources = Sources(self._server.keys, queues, self._notices)

    def _on_woken(self) -> None:
        self.fetch_at = 0
        self._on_marker()
