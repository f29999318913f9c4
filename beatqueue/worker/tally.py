"""Counts the tasks that end in a worker, and tells the server about once a second."""

import math
from collections import Counter, deque
from contextlib import suppress

from beatqueue.broker import counts
from beatqueue.broker.counts import End
from beatqueue.broker.errors import BrokerError
from beatqueue.broker.keys import Lane
from beatqueue.broker.server import Server

SEND_EVERY_SECONDS = 1.0


class Tally:
    def __init__(self, server: Server) -> None:
        # Tokens. Any thread may append.
        self.completed: deque[str] = deque()
        self.retried: deque[str] = deque()
        self._server = server
        self._send_at = 0.0

    def send(self, now: float = math.inf) -> None:
        if now < self._send_at or not (self.completed or self.retried):
            return
        self._send_at = 0 if now == math.inf else now + SEND_EVERY_SECONDS
        found: counts.Counts = Counter()
        for end, tokens in ((End.COMPLETED, self.completed), (End.RETRIED, self.retried)):
            lanes = Counter([tokens.popleft().partition(" ")[2] for _ in range(len(tokens))])
            for lane, number in lanes.items():
                found[end, Lane.parse(lane).queue] += number
        with suppress(BrokerError):
            counts.add(self._server, found)
