"""Fanout exchanges, over the pub/sub channels that stock uses. Nothing here is stored."""

import logging
import math
import re
import time
from collections import deque
from collections.abc import Callable
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Any

from beatqueue.broker.errors import BrokerError, Unavailable
from beatqueue.broker.link import Link
from beatqueue.broker.server import Server
from beatqueue.transport.poller import Poller

logger = logging.getLogger(__name__)

# A connection that dies silently looks the same as a quiet one, until it is asked something.
PING_EVERY_SECONDS = 2
_WILDCARD = re.compile(rb"[*?[\\]")


class Subscriber:
    def __init__(self, server: Server, poller: Poller) -> None:
        self.step_at = math.inf
        self._server = server
        self._poller = poller
        # Patterns that the server's ACL refuses, for which the whole prefix is read instead.
        self._refused: set[bytes] = set()
        self._listeners: dict[object, tuple[bytes, Callable[[bytes], None]]] = {}
        self._inbox: deque[tuple[object, bytes]] = deque()
        self._ping_at = 0.0
        self._heard = True
        poller.sources.append(self)

    @cached_property
    def _link(self) -> Link:
        return self._server.new_link(on_close=self._poller.unwatch)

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
        if "_link" in vars(self):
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
        for pattern in {pattern for pattern, _ in self._listeners.values()}:
            try:
                self._subscribe_to(link, self._source_of(pattern))
            except BrokerError as error:
                # An ACL must name a pattern word for word, and most name only the prefix.
                if "NOPERM" not in str(error) or pattern in self._refused or not _WILDCARD.search(pattern):
                    raise
                self._refused.add(pattern)
                self._subscribe_to(link, self._source_of(pattern))
        if link.is_open:
            self._poller.watch(link.fileno(), self._on_readable)

    def _subscribe_to(self, link: Link, source: bytes) -> None:
        link.send(command := "PSUBSCRIBE" if _WILDCARD.search(source) else "SUBSCRIBE", source)
        confirmation = [command.lower().encode(), source]
        replies: list[Any] = []
        while not any(reply[:2] == confirmation for reply in replies):
            self._take(replies := link.receive(wait=True))

    def _source_of(self, pattern: bytes) -> bytes:
        return f"{self._server.keys.prefix}*".encode() if pattern in self._refused else pattern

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
            if reply[0] not in (b"message", b"pmessage"):
                continue
            source, topic, is_wanted = reply[1], reply[-2], False
            for name, (pattern, _) in list(self._listeners.items()):
                if self._source_of(pattern) == source:
                    is_wanted = True
                    if pattern == source or fnmatchcase(topic, pattern):
                        self._inbox.append((name, reply[-1]))
            if not is_wanted:
                self._link.send("UNSUBSCRIBE" if reply[0] == b"message" else "PUNSUBSCRIBE", source)
