"""The chores that every worker and scheduler does for all queues."""

import logging
import secrets
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from beatqueue.broker import ages, bindings, dead_letters, delays, limits, locks, stock
from beatqueue.broker.errors import BrokerError, Unavailable
from beatqueue.broker.keys import Lane
from beatqueue.broker.leases import Leases
from beatqueue.broker.reaping import reap
from beatqueue.broker.script import load_script
from beatqueue.broker.server import Server, microseconds

logger = logging.getLogger(__name__)

MAX_TICK_SECONDS = 0.5
SWEEP_EVERY_SECONDS = 10
# On Cluster, a worker looks less often at the shards on which it holds nothing.
FOREIGN_PAUSE_TICKS = 3


class Housekeeper:
    """Renews the leases of the holder called `name`, if there is one."""

    def __init__(self, server: Server, name: str | None = None, does_chores: bool = True) -> None:
        lease_seconds = server.options.lease_seconds
        # A dead connection must be noticed with most of the lease still to run.
        options = replace(server.options, publish_timeout=min(2, lease_seconds / 2))
        self.server = Server(server.address, options, always_hurried=True)
        self.tick_seconds = min(MAX_TICK_SECONDS, lease_seconds / 8)
        self.name = name or secrets.token_hex(6)
        self.has_holder = name is not None
        self.does_chores = does_chores
        # For a keeper that has more holders to renew: their names.
        self.more_holders: Callable[[], list[str]] = list
        self._duties: dict[Server, _Duty] = {}
        self._threads: dict[object, threading.Thread] = {}

    def tick(self) -> None:
        try:
            nodes = self.server.by_node()
        except BrokerError as error:
            logger.debug("Leases were not renewed: %s", error)
            return
        if not self._duties:
            self._duties = {shard: _Duty(self, shard) for shard in self.server.shards}
        if len(self._duties) == 1:
            self._tend(self.server.shards)
            return
        # A node that hangs must not hold up the leases on the others.
        self._threads = {node: thread for node, thread in self._threads.items() if thread.is_alive()}
        for node in nodes.keys() - self._threads.keys():
            self._threads[node] = threading.Thread(target=self._tend, args=(nodes[node],), daemon=True)
            self._threads[node].start()

    def close(self) -> None:
        for thread in self._threads.values():
            thread.join(self.tick_seconds)
        with suppress(BrokerError):
            resign(self.server, self.name)
        self.server.close()

    def _tend(self, shards: Sequence[Server]) -> None:
        for shard in shards:
            duty = self._duties[shard]
            if duty.lock.acquire(blocking=False):
                try:
                    if not duty.tick():
                        return
                finally:
                    duty.lock.release()


class _Duty:
    """A housekeeper's work on one shard."""

    def __init__(self, housekeeper: Housekeeper, shard: Server) -> None:
        self.lock = threading.Lock()
        self._housekeeper = housekeeper
        self._shard = shard
        self._lease_seconds = shard.options.lease_seconds
        self._tick_seconds = housekeeper.tick_seconds
        self._is_one_of_many = len(housekeeper.server.shards) > 1
        self._pause_seconds = 0.0
        self._contact_since = self._renewed_at = self._next_sweep = float("-inf")

    def tick(self) -> bool:
        """Return whether the shard answered."""
        if time.monotonic() < self._renewed_at + self._pause_seconds:
            return True
        try:
            expired_holders, due_lanes, expired_entries, limits_due, locks_due = self._renew()
        except BrokerError as error:
            logger.debug("Leases were not renewed: %s", error)
            return False
        if not self._housekeeper.does_chores:
            return True
        chores: list[Callable[[], None]] = [partial(self._reap, name.decode()) for name in expired_holders]
        chores += [partial(self._repeat, delays.promote, Lane.parse(lane.decode())) for lane in due_lanes]
        chores += [partial(self._repeat, limits.review)] * limits_due
        chores += [partial(self._repeat, locks.review)] * locks_due
        # After an outage, consumers need a moment to declare their queues again.
        if self._contact_seconds >= self._lease_seconds:
            chores += [partial(bindings.expire, self._shard, entry) for entry in expired_entries]
        if time.monotonic() >= self._next_sweep:
            self._next_sweep = time.monotonic() + SWEEP_EVERY_SECONDS
            chores.append(self._sweep)
        for chore in chores:
            try:
                self._stay_renewed()
                chore()
            except Unavailable:
                return False
            except Exception:
                logger.exception("A housekeeping chore failed, and will be tried again.")
        return True

    @property
    def _contact_seconds(self) -> float:
        return self._renewed_at - self._contact_since

    def _renew(self) -> list[Any]:
        keys, housekeeper = self._shard.keys, self._housekeeper
        request = {
            "name": housekeeper.name,
            "more": housekeeper.more_holders(),
            "lease": microseconds(self._lease_seconds),
            "promotes": housekeeper.does_chores,
        }
        names = (keys.holders, keys.promoters, keys.due, keys.expiring, keys.limit_reviews, keys.lock_reviews)
        # Not `run`, which may wait for replicas.
        renewed, *chores = self._shard.borrow(
            lambda link: link.evaluate(load_script("renew"), names, request)
        )
        now = time.monotonic()
        if now - self._renewed_at > 3 * self._tick_seconds + self._pause_seconds:
            self._contact_since = now
        self._renewed_at = now
        is_foreign = self._is_one_of_many and housekeeper.has_holder and not renewed
        self._pause_seconds = FOREIGN_PAUSE_TICKS * self._tick_seconds if is_foreign else 0
        return list(chores)

    def _stay_renewed(self) -> bool:
        if time.monotonic() - self._renewed_at > self._tick_seconds:
            self._renew()
        return True

    def _reap(self, holder: str) -> None:
        leases = Leases(self._shard, holder, if_expired=True)
        # Until then, the holder may merely have been cut off by the same outage as this process.
        if self._contact_seconds >= leases.profile().lease_seconds:
            reap(leases)

    def _repeat(self, do_batch: Callable[..., int], *arguments: object) -> None:
        stop_at = time.monotonic() + self._tick_seconds / (4 if self._is_one_of_many else 1)
        while do_batch(self._shard, *arguments) and time.monotonic() < stop_at:
            pass

    def _sweep(self) -> None:
        stock.restore_unacked(self._shard, self._stay_renewed)
        dead_letters.trim_all(self._shard)
        if self._shard is self._shard.whole.shards[0]:
            ages.sample(self._shard.whole)


def resign(server: Server, name: str) -> None:
    """Stop counting as one who promotes delayed messages."""
    for shard in server.shards:
        shard.call("ZREM", shard.keys.promoters, name)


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
