"""The names of an app's queues."""

import time
from difflib import get_close_matches
from typing import Any

from beatqueue.broker import census, dead_letters, limits
from beatqueue.broker.bindings import read_bindings
from beatqueue.broker.delays import waiting_lanes
from beatqueue.broker.leases import live_holders
from beatqueue.broker.server import Server
from beatqueue.queues.errors import UnknownQueue
from beatqueue.transport.control import MAILBOX_SUFFIX

SLOW_SCAN_SECONDS = 0.1
REUSE_SLOW_SCAN_SECONDS = 60
_BROADCAST_PREFIX = "bcast."


class Names:
    def __init__(self, app: Any, server: Server) -> None:
        self._app = app
        self._server = server
        self._exchanges: set[str] = set()
        self._scan_again_at = 0.0

    def all(self) -> list[str]:
        return sorted(self._indexed() | self._bound())

    def require(self, queue: str) -> str:
        """Return its exact name. A slip must not pass for an empty queue, nor purge some other list."""
        if queue in self._indexed() or census.holds_tasks(self._server, queue):
            return queue
        known = self.all()
        for name in (queue, queue.strip()):
            if name in known:
                return name
        by_lower_case = {name.lower(): name for name in known}
        if close := get_close_matches(queue.lower(), by_lower_case, n=1):
            raise UnknownQueue(f"There is no queue {queue!r}. Did you mean {by_lower_case[close[0]]!r}?")
        raise UnknownQueue(f"There is no queue {queue!r}. `beatqueue queues list` shows them all.")

    def _indexed(self) -> set[str]:
        server = self._server
        return {
            *(name for name, queue in self._app.amqp.queues.items() if not _is_broadcast(queue)),
            *census.declared_queues(server),
            *census.paused_queues(server),
            *limits.read_queue_limits(server),
            *(lane.queue for lane in waiting_lanes(server)),
            *(box.queue for box in dead_letters.boxes(server)),
            *(queue for profile in live_holders(server).values() for queue in profile.queues),
        }

    def _bound(self) -> set[str]:
        """A binding is all that stock leaves of a queue."""
        if (started := time.monotonic()) >= self._scan_again_at:
            self._exchanges = census.exchanges(self._server)
            if time.monotonic() - started > SLOW_SCAN_SECONDS:
                self._scan_again_at = started + REUSE_SLOW_SCAN_SECONDS
        unstored = {queue.exchange.name for queue in self._app.amqp.queues.values() if _is_broadcast(queue)}
        unstored.add(self._app.conf.event_exchange)
        return {
            binding.queue
            for exchange in self._exchanges - unstored
            if not exchange.endswith(MAILBOX_SUFFIX)
            for binding in read_bindings(self._server, exchange)
            if not binding.queue.startswith(_BROADCAST_PREFIX)
        }


def _is_broadcast(queue: Any) -> bool:
    return getattr(queue.exchange, "type", None) == "fanout"
