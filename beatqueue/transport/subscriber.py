"""Fanout exchanges, over the pub/sub channels that stock uses. Nothing here is stored."""

import logging
import math
import time
from collections import deque
from collections.abc import Callable

from beatqueue.broker.errors import Unavailable
from beatqueue.broker.link import Link
from beatqueue.broker.server import Server
from beatqueue.transport.poller import Poller

logger = logging.getLogger(__name__)

# A connection that dies silently looks the same as a quiet one, until it is asked something.
PING_EVERY_SECONDS = 2


class Subscriber:
    def __init__(self, server: Server, poller: Poller) -> None:
        self.step_at = math.inf
        self._server = server
        self._poller = poller
        self._link = Link(server.address, on_close=poller.unwatch)
        self._listeners: dict[object, tuple[bytes, Callable[[bytes], None]]] = {}
        self._inbox: deque[tuple[object, bytes]] = deque()
        self._ping_at = 0.0
        self._heard = True
        poller.sources.append(self)

    def listen(self, name: object, pattern: str, deliver: Callable[[bytes], None]) -> None:
        """Return once the server has confirmed, so that nothing published afterwards is missed."""
        self._listeners[name] = pattern.encode(), deliver
        self._server.insist(self._link, self._subscribe)
        self.step_at = 0
        self._poller.wake()

    def forget(self, name: object) -> None:
        """May run inside a signal handler, so the subscription is left for `_take` to end."""
        self._listeners.pop(name, None)

    def close(self) -> None:
        self._link.close()

    def step(self, now: float) -> bool:
        if not self._listeners:
            self.close()
            self.step_at = math.inf
            return False
        if now >= self._ping_at or not self._link.is_open:
            self._server.insist(self._link, self._check)
        self.step_at = 0 if len(self._inbox) > 1 else self._ping_at
        if not self._inbox:
            return False
        name, raw = self._inbox.popleft()
        if name in self._listeners:
            self._listeners[name][1](raw)
        return True

    def _check(self, link: Link) -> None:
        if link.is_open:
            self._take(link.receive())
        if link.is_open and self._heard:
            link.send("PING")
            self._heard = False
        else:
            link.close()
            self._subscribe(link)
        self._ping_at = time.monotonic() + PING_EVERY_SECONDS

    def _subscribe(self, link: Link) -> None:
        if not (patterns := {pattern for pattern, _ in self._listeners.values()}):
            return
        link.send("PSUBSCRIBE", *patterns)
        while patterns:
            replies = link.receive(wait=True)
            patterns -= {reply[1] for reply in replies if reply[0] == b"psubscribe"}
            self._take(replies)
        self._poller.watch(link.fileno(), self._on_readable)

    def _on_readable(self) -> None:
        self.step_at = 0
        try:
            # A backlog stays on the server, which drops a subscriber that falls too far behind.
            if self._link.is_open and not self._inbox:
                self._take(self._link.receive())
        except Unavailable as error:
            logger.debug("Subscribing again: %s", error)

    def _take(self, replies: list[list[bytes]]) -> None:
        for reply in replies:
            self._heard = True
            if reply[0] == b"pmessage":
                names = [name for name, (pattern, _) in self._listeners.items() if pattern == reply[1]]
                self._inbox.extend((name, reply[3]) for name in names)
                if not names:
                    self._link.send("PUNSUBSCRIBE", reply[1])
