"""The queues and bindings that a connection has declared, kept alive on the server while in use."""

import math
import time
from collections import Counter, defaultdict

from beatqueue.broker import bindings
from beatqueue.broker.bindings import Binding
from beatqueue.broker.server import Server

# Also how long bindings stay missing after somebody deletes them.
REDECLARE_EVERY_SECONDS = 3


class Declarations:
    def __init__(self, server: Server) -> None:
        self.step_at = math.inf
        self._server = server
        self._expires: dict[str, float | None] = {}
        self._lasting: set[str] = set()
        self._declared_at: dict[str, float] = {}
        self._bindings: defaultdict[str, set[tuple[str, Binding]]] = defaultdict(set)
        self._tables: defaultdict[str, set[Binding]] = defaultdict(set)
        self._fanouts: set[str] = set()
        self._consumed: Counter[str] = Counter()

    def declare(self, queue: str, lasting: bool, expires_seconds: float | None) -> int:
        """Return the number of ready messages."""
        self._expires[queue], self._declared_at[queue] = expires_seconds, time.monotonic()
        if lasting:
            self._lasting.add(queue)
        return bindings.declare_queue(self._server, queue, lasting, expires_seconds)

    def __contains__(self, queue: str) -> bool:
        return queue in self._expires

    def bind(self, exchange: str, binding: Binding) -> None:
        bindings.bind(self._server, exchange, binding, self._expires.get(binding.queue))
        self._bindings[binding.queue].add((exchange, binding))
        self._tables[exchange].add(binding)

    def bind_fanout(self, exchange: str) -> None:
        self._fanouts.add(exchange)
        bindings.declare_fanout(self._server, exchange)
        self._plan()

    def unbind(self, exchange: str, binding: Binding) -> None:
        self._bindings[binding.queue].discard((exchange, binding))
        self._tables[exchange].discard(binding)
        bindings.unbind(self._server, exchange, binding)

    def delete(self, queue: str) -> None:
        for exchange, binding in list(self._bindings[queue]):
            self.unbind(exchange, binding)
        bindings.purge(self._server, queue)
        if queue in self._lasting:
            bindings.forget_queue(self._server, queue)
        del self._bindings[queue]
        self._expires.pop(queue, None)
        self._declared_at.pop(queue, None)
        self._lasting.discard(queue)

    def table(self, exchange: str) -> set[Binding]:
        """This connection's own bindings count even if the server has lost them."""
        return bindings.read_bindings(self._server, exchange) | self._tables[exchange]

    def sent_to(self, queue: str) -> None:
        """A send counts as use of a queue that expires, as on stock."""
        expires = self._expires.get(queue)
        if expires is not None and time.monotonic() - self._declared_at[queue] > expires / 3:
            self._redeclare(queue)

    def start_consuming(self, queue: str) -> None:
        self._consumed[queue] += 1
        self._plan()

    def stop_consuming(self, queue: str) -> None:
        self._consumed -= Counter([queue])

    def step(self, now: float) -> bool:
        self._plan()
        for queue in [queue for queue in self._consumed if queue in self]:
            self._redeclare(queue)
        for exchange in self._fanouts:
            bindings.declare_fanout(self._server, exchange)
        return False

    def _plan(self) -> None:
        thirds = [expires / 3 for queue in self._consumed if (expires := self._expires.get(queue))]
        self.step_at = time.monotonic() + min([REDECLARE_EVERY_SECONDS, *thirds])

    def _redeclare(self, queue: str) -> None:
        self.declare(queue, queue in self._lasting, self._expires[queue])
        for exchange, binding in list(self._bindings[queue]):
            self.bind(exchange, binding)
