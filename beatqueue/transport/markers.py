"""Blocking on the markers of a consumer's queues: one connection, or on Cluster one for each shard."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from beatqueue.broker.errors import BrokerError
from beatqueue.broker.keys import Lane
from beatqueue.broker.rounds import forget_emptiness, places_by_shard
from beatqueue.broker.server import Server
from beatqueue.transport.poller import Poller

BLOCK_SECONDS = 5
REPLY_SECONDS = 2


class Markers:
    """Never blocks on the lists, so that a lost reply loses no message."""

    def __init__(self, server: Server, poller: Poller, on_marker: Callable[[], None]) -> None:
        self._server = server
        self._poller = poller
        self._on_marker = on_marker
        self._waits: dict[Server, _Wait] = {}

    def block(self, queues: Sequence[str]) -> None:
        now = time.monotonic()
        if self._waits and all(now < wait.until for wait in self._waits.values()):
            return
        # Polling goes on regardless, and is what notices that the server is away.
        with suppress(BrokerError):
            for shard, lanes in places_by_shard(self._server, queues).items():
                if shard not in self._waits:
                    self._waits[shard] = _Wait(shard, self._poller, self._on_woken)
                self._waits[shard].block(list(lanes), now)

    def close(self) -> None:
        waits, self._waits = self._waits, {}
        for wait in waits.values():
            wait.close()

    def _on_woken(self, lanes: Sequence[Lane]) -> None:
        forget_emptiness(self._server, lanes)
        self._on_marker()


class _Wait:
    def __init__(self, shard: Server, poller: Poller, on_woken: Callable[[Sequence[Lane]], None]) -> None:
        # While it is blocked: by when the reply must have come.
        self.until = 0.0
        self._keys = shard.keys
        self._poller = poller
        self._on_woken = on_woken
        self._link = shard.new_link(on_close=poller.unwatch)
        self._lanes: Sequence[Lane] = ()

    def block(self, lanes: Sequence[Lane], now: float) -> None:
        if now < self.until:
            return
        if self.until:
            self.close()
        was_open = self._link.is_open
        self._link.send("BZPOPMIN", *(self._keys.wake(lane.queue) for lane in lanes), BLOCK_SECONDS)
        self._lanes, self.until = lanes, now + BLOCK_SECONDS + REPLY_SECONDS
        if not was_open:
            self._poller.watch(self._link.fileno(), self._on_readable)

    def close(self) -> None:
        self._link.close()
        self.until = 0

    def _on_readable(self) -> None:
        try:
            if not self._link.is_open or not self._link.receive():
                return
        except BrokerError:
            # The next poll blocks again; at once would spin on a command that is always refused.
            self.close()
            return
        self.until = 0
        self._on_woken(self._lanes)
