"""A worker's intake and dispatcher, as they are in a child."""

import time
from itertools import islice
from typing import Any

from celery.worker import state
from msgspec.structs import replace

from beatqueue.broker.fetching import MAX_FETCH, Fetched, Holder
from beatqueue.broker.journal import Progress
from beatqueue.worker.delivery import Delivery
from beatqueue.worker.dispatcher import Dispatcher
from beatqueue.worker.intake import Intake
from beatqueue.worker.pool.coroutines import Coroutines
from beatqueue.worker.pool.express import Express
from beatqueue.worker.pool.seat import Seat, Turn


class ChildDispatcher(Dispatcher):
    """Whenever it is asked anything, the main thread is free, so all that is running is async.

    To the pace of batches, an async task is a quick one that ends as soon as it has started.
    """

    window_seconds = 0.005
    async_names: frozenset[str] = frozenset()
    most_coroutines = 1
    seat: Seat

    @property
    def size(self) -> int:
        return min(len(self.running) + 1, self.most_coroutines)

    def _count_ending_soon(self, now: float) -> int:
        return 0

    def forecast(self, now: float) -> tuple[int, int]:
        return super().forecast(now) if self.has_its_turn() else (0, 0)

    def has_its_turn(self) -> bool:
        is_next = any(delivery.stamp.alone for delivery in list(self.waiting)[:1])
        self.seat.wants_solitude = wants_solitude = is_next or self.is_running_alone
        return self.seat.turn == (Turn.ALONE if wants_solitude else Turn.FREE)

    def _next_up(self) -> Delivery | None:
        return super()._next_up() if self.has_its_turn() and not self._journal.shutting_down else None

    def _start(self, delivery: Delivery, more_are_held: bool) -> None:
        name = delivery.request.type
        super()._start(delivery, more_are_held)
        if name in self.async_names:
            # Not its measured time, most of which is the other threads' turn with the interpreter.
            self.learn(name, min(time.monotonic() - delivery.started_at, self.window_seconds / 100))

    def _learn_from(self, name: str, seconds: float) -> None:
        if name not in self.async_names:
            self.learn(name, seconds)


class ChildIntake(Intake):
    dispatcher: ChildDispatcher
    dispatcher_class = ChildDispatcher
    permit_seconds = 0.012
    # The keeper hands these back too, when the child turns out to be busy.
    deferred_progress = Progress.WAITING

    def __init__(self, consumer: Any, holder: Holder, seat: Seat, coroutines: Coroutines) -> None:
        super().__init__(consumer, holder, seat.journal)
        self.dispatcher.seat = seat
        self.dispatcher.async_names, self.dispatcher.most_coroutines = coroutines.task_names, coroutines.most
        consumer.pool.deliveries = self.dispatcher.running
        self.most_tasks: int | None = None
        self._express = Express(consumer, seat, self.outcomes, self.dispatcher, self._receiver.revokes)
        self._is_one_at_a_time = self._disable_prefetch or consumer.prefetch_multiplier == 1
        self._stretches = False

    def follow(self, queues: list[str]) -> None:
        self._express.review_tasks(self.dispatcher.async_names)
        if queues != self.queues:
            self.queues, self._queues_changed = queues, True
        self._wake()

    def _enlist(self, rerun_tasks: frozenset[str]) -> None:
        # It names no queues, so that a worker counts once among their consumers.
        self.holder.enlist(
            replace(self.holder.profile, queues=(), has_siblings=True, rerun_tasks=rerun_tasks)
        )

    def _room(self) -> int:
        dispatcher = self.dispatcher
        if dispatcher.waiting or not dispatcher.has_its_turn() or not self._wants_more():
            return 0
        room = min(
            1 if self._is_one_at_a_time else MAX_FETCH, dispatcher.most_coroutines - len(dispatcher.running)
        )
        return min(room, self.most_tasks - state.all_total_count[0]) if self.most_tasks else room

    def _holds_enough_deferred(self) -> bool:
        """Tasks that Celery holds back, as for a rate limit, are bounded by the prefetch as on any pool."""
        limit, unacked, dispatcher = self._consumer.qos.value, self.outcomes.unacked, self.dispatcher
        if not limit or len(unacked) < limit or not self._has_deferred:
            return False
        deferred = sum(item.deferred and item.request is None for item in unacked.copy())
        self._has_deferred = deferred > 0 or bool(dispatcher.waiting)
        return bool(deferred >= limit)

    def _run_directly(self, fetched: list[Fetched], start: int, end: int, permit: float) -> int:
        if self.dispatcher.waiting or self.dispatcher.is_running_alone or self._admissions.limited_queues:
            return 0
        return self._express.run(islice(fetched, start, end), permit)

    def _is_server_behind(self) -> bool:
        """The keeper must not take a child that waits to run a task alone for one that is stuck."""
        return super()._is_server_behind() and not self.dispatcher.seat.wants_solitude

    def _wants_more(self) -> bool:
        return not (self._journal.shutting_down or self._holds_enough_deferred())
