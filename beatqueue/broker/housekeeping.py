"""The chores that every worker and scheduler does for all queues."""

import logging
import secrets
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from beatqueue.broker import ages, bindings, dead_letters, delays, limits, locks, stock
from beatqueue.broker.errors import BrokerError, Unavailable
from beatqueue.broker.keys import Lane
from beatqueue.broker.leases import Leases
from beatqueue.broker.reaping import reap
from beatqueue.broker.server import Server, microseconds

logger = logging.getLogger(__name__)

MAX_TICK_SECONDS = 0.5
SWEEP_EVERY_SECONDS = 10


class Housekeeper:
    """Renews the leases of the holder called `name`, if there is one."""

    def __init__(self, server: Server, name: str | None = None, does_chores: bool = True) -> None:
        self._lease_seconds = lease_seconds = server.options.lease_seconds
        # A dead connection must be noticed with most of the lease still to run.
        options = replace(server.options, publish_timeout=min(2, lease_seconds / 2))
        self.server = Server(server.address, options, always_hurried=True)
        self.tick_seconds = min(MAX_TICK_SECONDS, lease_seconds / 8)
        self._name = name or secrets.token_hex(6)
        self._does_chores = does_chores
        # For a keeper that has more holders to renew.
        self.after_renewing: Callable[[], None] = lambda: None
        self._contact_since = self._renewed_at = self._next_sweep = float("-inf")

    def tick(self) -> None:
        try:
            expired_holders, due_lanes, expired_entries, limits_due, locks_due = self._renew()
        except BrokerError as error:
            logger.debug("Leases were not renewed: %s", error)
            return
        if not self._does_chores:
            return
        chores: list[Callable[[], None]] = [partial(self._reap, name.decode()) for name in expired_holders]
        chores += [partial(self._repeat, delays.promote, Lane.parse(lane.decode())) for lane in due_lanes]
        chores += [partial(self._repeat, limits.review)] * limits_due
        chores += [partial(self._repeat, locks.review)] * locks_due
        # After an outage, consumers need a moment to declare their queues again.
        if self._contact_seconds >= self._lease_seconds:
            chores += [partial(bindings.expire, self.server, entry) for entry in expired_entries]
        if time.monotonic() >= self._next_sweep:
            self._next_sweep = time.monotonic() + SWEEP_EVERY_SECONDS
            chores.append(self._sweep)
        for chore in chores:
            try:
                self._stay_renewed()
                chore()
            except Unavailable:
                return
            except Exception:
                logger.exception("A housekeeping chore failed, and will be tried again.")

    def close(self) -> None:
        with suppress(BrokerError):
            self.server.call("ZREM", self.server.keys.promoters, self._name)
        self.server.close()

    @property
    def _contact_seconds(self) -> float:
        return self._renewed_at - self._contact_since

    def _renew(self) -> list[Any]:
        keys = self.server.keys
        request = {
            "name": self._name,
            "lease": microseconds(self._lease_seconds),
            "promotes": self._does_chores,
        }
        names = (keys.holders, keys.promoters, keys.due, keys.expiring, keys.limit_reviews, keys.lock_reviews)
        chores: list[Any] = self.server.run("renew", names, request)
        self.after_renewing()
        now = time.monotonic()
        if now - self._renewed_at > 3 * self.tick_seconds:
            self._contact_since = now
        self._renewed_at = now
        return chores

    def _stay_renewed(self) -> bool:
        if time.monotonic() - self._renewed_at > self.tick_seconds:
            self._renew()
        return True

    def _reap(self, holder: str) -> None:
        leases = Leases(self.server, holder, if_expired=True)
        # Until then, the holder may merely have been cut off by the same outage as this process.
        if self._contact_seconds >= leases.profile().lease_seconds:
            reap(leases)

    def _repeat(self, do_batch: Callable[..., int], *arguments: object) -> None:
        stop_at = time.monotonic() + self.tick_seconds
        while do_batch(self.server, *arguments) and time.monotonic() < stop_at:
            pass

    def _sweep(self) -> None:
        stock.restore_unacked(self.server, self._stay_renewed)
        dead_letters.trim_all(self.server)
        ages.sample(self.server)


def housekeeping_thread(
    server: Server, name: str | None = None, does_chores: bool = True
) -> Callable[[], None]:
    """Start a `Housekeeper` in a thread, and return the function that stops it."""
    housekeeper, stopping = Housekeeper(server, name, does_chores), threading.Event()

    def work() -> None:
        housekeeper.tick()
        while not stopping.wait(housekeeper.tick_seconds):
            housekeeper.tick()
        housekeeper.close()

    def stop() -> None:
        stopping.set()
        thread.join(server.options.publish_timeout)

    thread = threading.Thread(target=work, name="beatqueue-housekeeping", daemon=True)
    thread.start()
    return stop
