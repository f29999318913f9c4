"""A worker's conversation with the server: when to go, and what to ask for."""

import math
import time
from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from beatqueue.broker.fetching import MAX_FETCH, Fetched, Haul, Holder
from beatqueue.broker.journal import Journal, Progress
from beatqueue.broker.leases import MAX_LEASES_PER_CALL, mark_until
from beatqueue.transport.channel import Callback, Channel
from beatqueue.transport.lookout import POLL_SECONDS, Lookout
from beatqueue.worker.admissions import Admissions
from beatqueue.worker.delivery import Delivery
from beatqueue.worker.dispatcher import Dispatcher
from beatqueue.worker.outcomes import Outcomes
from beatqueue.worker.patience import is_stopping
from beatqueue.worker.receiver import Receiver

# While there is work in hand, acks and fetches are gathered for this long.
GATHER_SECONDS = 0.005
# Under Celery's default prefetch, tasks that will all start within the window may exceed it by this much.
MAX_STRETCH = 32
DEFAULT_PREFETCH_MULTIPLIER = 4
MAX_ROUND_TRIP_SECONDS = 1.0


class Intake:
    """Lasts as long as the worker. Celery's connection, and so the channel, may be replaced under it."""

    dispatcher_class = Dispatcher
    permit_seconds = Dispatcher.window_seconds + 0.01
    deferred_progress = Progress.UNKNOWN

    def __init__(self, consumer: Any, holder: Holder, journal: Journal) -> None:
        self.outcomes = Outcomes(holder, journal)
        self.outcomes.on_change = self._on_change
        self.dispatcher = self.dispatcher_class(consumer.pool, self.outcomes, self._on_change)
        self.queues: list[str] = []
        self._admissions = Admissions(self.outcomes, self.dispatcher)
        self._receiver = Receiver(consumer, self.outcomes, self._admissions)
        self._consumer = consumer
        self.holder = holder
        self._journal = journal
        # A prefetch would sit behind tasks that block the event loop, where stock holds none.
        self._hoards = not (self.dispatcher.watch.is_solo or consumer.pool.is_green)
        self._disable_prefetch = consumer.app.conf.get("worker_disable_prefetch")
        self._stretches = (
            consumer.prefetch_multiplier == DEFAULT_PREFETCH_MULTIPLIER and not self._disable_prefetch
        )
        self._channel: Channel | None = None
        self._unmarks: list[str] = []
        self._planned_at = self._exchanged_at = self._round_trip = 0.0
        self._changed = self._queues_changed = self._skimming = self._has_deferred = False

    def start(self, channel: Channel) -> None:
        self._channel = channel
        self._lookout = Lookout(
            channel.server, channel.poller, channel.queue_order_strategy, self._wake, True
        )
        self.queues = []
        self.outcomes.batching = self.dispatcher.is_open = True
        channel.poller.allow_waking()
        channel.poller.sources.append(self)

    def stop(self) -> None:
        """Give back all that has not started. Running tasks keep their leases."""
        channel, self._channel = self._channel, None
        if channel is None:
            return
        channel.poller.sources.remove(self)
        self._lookout.close()
        self.outcomes.batching = self.dispatcher.is_open = False
        with self.dispatcher.lock:
            self.dispatcher.waiting.clear()
            unsent = self.dispatcher.watch.take_back_unsent()
        self.outcomes.hand_back(
            [*{*unsent, *(item for item in self.outcomes.unacked.copy() if not item.in_pool)}]
        )
        self.outcomes.send_acks()
        self.outcomes.tally.send()

    # The channel's `Reader`. These may run inside a signal handler, so they leave the work to `step`.

    def add(self, queue: str, callback: Callback) -> None:
        self.queues = [*self.queues, queue]
        self._queues_changed = True
        self._wake()

    def remove(self, queue: str) -> None:
        self.queues = [name for name in self.queues if name != queue]
        self._queues_changed = True
        self._wake()

    def around_command(self, name: str, arguments: dict[str, Any], handle: Callable[[], Any]) -> Any:
        return handle()

    # The poller's `Source`.

    @property
    def step_at(self) -> float:
        return 0 if self._changed else self._planned_at

    def step(self, now: float) -> bool:
        self._changed, self._planned_at = False, math.inf
        if is_stopping():
            return True
        if self._queues_changed:
            self._follow_queues()
        dispatcher = self.dispatcher
        dispatcher.pool_size = dispatcher.watch.size()
        started = dispatcher.dispatch()
        if self._exchange_at() <= time.monotonic() and not is_stopping():
            started |= self._exchange()
            started |= dispatcher.dispatch()

        self.outcomes.tally.send(now)
        self._changed = False
        # Celery changes the prefetch limit and the pool's size without telling anyone.
        self._planned_at = 0 if dispatcher.can_start() else min(self._exchange_at(), now + POLL_SECONDS)
        if self._lookout.fetch_at and not dispatcher.waiting and len(dispatcher.running) < dispatcher.size:
            self._lookout.block()
        return started

    def _on_change(self) -> None:
        dispatcher = self.dispatcher
        if not self._changed and (
            not dispatcher.waiting
            or dispatcher.can_start()
            or self._planned_at > self._exchanged_at + GATHER_SECONDS
        ):
            self._wake()

    def _wake(self) -> None:
        self._changed = True
        if channel := self._channel:
            channel.poller.wake()

    def _follow_queues(self) -> None:
        self._queues_changed = False
        self._lookout.follow(self.queues)
        tasks = self._consumer.app.tasks
        self._enlist(frozenset(name for name, task in tasks.items() if task.acks_late))

    def _enlist(self, rerun_tasks: frozenset[str]) -> None:
        self.holder.enlist(replace(self.holder.profile, queues=tuple(self.queues), rerun_tasks=rerun_tasks))

    def _room(self) -> int:
        """How many more messages the worker's settings let it hold."""
        limit, dispatcher = self._consumer.qos.value, self.dispatcher
        room = limit - len(self.outcomes.unacked) if limit else MAX_FETCH
        if self._disable_prefetch:
            slots = getattr(self._consumer.controller, "max_concurrency", None) or dispatcher.size
            return min(room, slots - len(dispatcher.running) - len(dispatcher.waiting))
        if not self._hoards and len(dispatcher.running) + len(dispatcher.waiting) >= dispatcher.size:
            return 0
        return int(room)

    def _exchange_at(self) -> float:
        if self.dispatcher.needs_server():
            return 0
        if self.outcomes.acks or self._unmarks:
            at = 0.0
        else:
            at = min(
                self._lookout.fetch_at if self._room() > 0 else math.inf, self.dispatcher.permit_lapses_at()
            )
        return max(at, self._exchanged_at + GATHER_SECONDS) if self.dispatcher.waiting else at

    def _exchange(self) -> bool:
        """Return whether anything was fetched."""
        self._admissions.ask_for_free_slots()
        now = time.monotonic()
        permit = now + self.permit_seconds + 2 * self._round_trip
        with self.dispatcher.lock:
            soon, more = self.dispatcher.forecast(now)
            waiting = [delivery for delivery in list(self.dispatcher.waiting) if delivery.token]
            surplus = self._withdraw(waiting[soon:])
        if surplus:
            self.outcomes.hand_back(surplus)
        unmarks, self._unmarks = self._unmarks, []
        marking = waiting[: min(soon, MAX_LEASES_PER_CALL)]
        marks = {
            delivery.token: mark_until(permit, request.task.acks_late)
            for delivery in marking
            if (request := delivery.request)
        }

        room = self._room() if self._hoards else min(self._room(), more)
        if self._stretches:
            room = max(room, min(more, MAX_STRETCH - len(waiting)))
        room = max(min(room, MAX_FETCH), 0) if self._lookout.fetch_at <= now else 0
        # Stock producers put delayed messages on the list. Work that is behind them must not wait long.
        count = MAX_FETCH if room and self._skimming else room
        acks = self.outcomes.take_acks(MAX_LEASES_PER_CALL)
        sources = self._lookout.sources if count else self._lookout.nothing
        haul = self.holder.fetch(sources, count, acks, marks, unmarks, min(more, room), mark_until(permit))
        self._exchanged_at = time.monotonic()
        self._round_trip = min(self._exchanged_at - now, MAX_ROUND_TRIP_SECONDS)

        self._receiver.revokes.catch_up(haul.latest_revoke)
        self._grant(marking, permit, haul.not_held)
        self.outcomes.after_acks(acks, haul.acked)
        if count:
            self._lookout.saw(haul, count)
            self._admissions.limited_queues = haul.limited_queues
            self._receive(haul, room, min(more, room), permit)
        self._journal.touch(self._is_server_behind())
        return bool(haul.fetched)

    def _is_server_behind(self) -> bool:
        return bool(self.dispatcher.waiting or self.outcomes.acks)

    def _withdraw(self, late: list[Delivery]) -> list[Delivery]:
        """Unmark what will not start soon after all, and return what the worker should no longer hold."""
        for delivery in late:
            if delivery.permit:
                delivery.permit = 0
                self._unmarks.append(delivery.token)
        limit = self._consumer.qos.value
        excess = len(self.outcomes.unacked) - limit if limit and self._stretches else 0
        if not self._hoards:
            excess = len(late)
        # One that has waited out a rate limit, or waits to run alone, would only have to wait again.
        movable = [delivery for delivery in late if not (delivery.deferred or delivery.stamp.alone)]
        surplus = movable[-excess:] if excess > 0 else []
        for delivery in surplus:
            self.dispatcher.waiting.remove(delivery)
        return surplus

    def _grant(self, marked: list[Delivery], permit: float, not_held: list[str]) -> None:
        with self.dispatcher.lock:
            for delivery in marked:
                if delivery.token not in not_held:
                    delivery.permit, delivery.cleared = permit, True
                elif delivery in self.dispatcher.waiting:
                    self.dispatcher.waiting.remove(delivery)
                    self.outcomes.forget(delivery)

    def _receive(self, haul: Haul, room: int, marked: int, permit: float) -> None:
        fetched, dispatcher = haul.fetched, self.dispatcher
        taken = kept = 0
        if fetched and dispatcher.watch.is_solo:
            # A large message takes long to read, which the keeper must not take for a slow task.
            self._journal.touch(server_is_behind=False)
        while taken < len(fetched) and kept < room:
            if ran := self._run_directly(fetched, taken, marked, permit):
                taken, kept = taken + ran, kept + ran
            else:
                kept += self._receive_one(fetched[taken], permit if taken < marked else 0)
                taken += 1
            # Where a task blocks the loop, each runs before Celery hears of the next, which may yet go back.
            if dispatcher.watch.is_solo and kept:
                if dispatcher.can_start_quick_task():
                    dispatcher.dispatch(more_are_held=True)
                if dispatcher.waiting or time.monotonic() >= permit or not self._wants_more():
                    break
        self._receiver.park_delayed()
        self._skimming = bool(fetched) and not kept
        if surplus := [Delivery(self.outcomes, item.token, item.serial, b"", 0) for item in fetched[taken:]]:
            self.outcomes.hand_back(surplus)
            self._lookout.fetch_at = 0
            if kept and time.monotonic() >= permit:
                dispatcher.expect_no_more_than(kept)

    def _receive_one(self, item: Fetched, permit: float) -> bool:
        """Return False if it is only going back to wait on the server."""
        assert self._channel is not None
        delivery = Delivery(self.outcomes, item.token, item.serial, item.message, permit)
        self.outcomes.unacked.add(delivery)
        stays = self._receiver.receive(delivery, self._channel)
        if delivery.request is None and delivery in self.outcomes.unacked and not delivery.in_pool:
            # A rate limit, an ETA or a custom strategy has it, for who knows how long.
            delivery.deferred = self._has_deferred = True
            self._journal.note(item.serial, self.deferred_progress)
            if delivery.permit:
                delivery.permit = 0
                self._unmarks.append(item.token)
        return stays

    def _run_directly(self, fetched: list[Fetched], start: int, end: int, permit: float) -> int:
        """Return how many of these marked messages were run without Celery's strategy."""
        return 0

    def _wants_more(self) -> bool:
        return self.dispatcher.is_open and not is_stopping()
