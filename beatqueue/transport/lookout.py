"""Decides when a consumer's queues are worth another fetch."""

import math
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from beatqueue.broker.delays import promote
from beatqueue.broker.errors import BrokerError
from beatqueue.broker.fetching import Haul, Sources
from beatqueue.broker.link import Link
from beatqueue.broker.server import Server
from beatqueue.transport.poller import Poller

# Stock producers set no marker, so this bounds how long their messages wait.
POLL_SECONDS = 0.05
BLOCK_SECONDS = 5
REPLY_SECONDS = 2


class Lookout:
    """Blocks on the queues' markers, never on the lists, so that a lost reply loses no message."""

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
        self._poller = poller
        self._strategy = strategy
        self._on_marker = on_marker
        self._notices = notices
        self._link = Link(server.address, on_close=poller.unwatch)
        self._blocked_until: float | None = None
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
        is_full = len(haul.fetched) >= (1 if haul.limited_queues else asked)
        self.fetch_at = 0 if is_full else now + POLL_SECONDS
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
        now = time.monotonic()
        if not self.sources.queues or (self._blocked_until is not None and now < self._blocked_until):
            return
        if self._blocked_until is not None:
            self.close()
        # Polling goes on regardless, and is what notices that the server is away.
        with suppress(BrokerError):
            was_open = self._link.is_open
            self._link.send("BZPOPMIN", *self.sources.markers, BLOCK_SECONDS)
            self._blocked_until = now + BLOCK_SECONDS + REPLY_SECONDS
            if not was_open:
                self._poller.watch(self._link.fileno(), self._on_readable)

    def close(self) -> None:
        self._link.close()
        self._blocked_until = None

    def _read_in_order(self, queues: Sequence[str]) -> None:
        self.sources = Sources(self._server.keys, queues, self._notices)

    def _on_readable(self) -> None:
        try:
            if not self._link.is_open or not self._link.receive():
                return
        except BrokerError:
            # The next poll blocks again; at once would spin on a command that is always refused.
            self.close()
            return
        self._blocked_until, self.fetch_at = None, 0
        self._on_marker()
