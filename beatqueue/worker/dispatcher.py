"""Gives a request to the pool only when it can start, and only once the server knows that it may."""

import logging
import math
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import Any

from celery.exceptions import TaskRevokedError
from celery.worker import state

from beatqueue.broker.dead_letters import Death, Reason
from beatqueue.broker.journal import Progress
from beatqueue.worker.delivery import Delivery, TaskMessage
from beatqueue.worker.outcomes import Outcomes
from beatqueue.worker.patience import is_stopping
from beatqueue.worker.pool_watch import PoolWatch

logger = logging.getLogger(__name__)


class Dispatcher:
    # One write marks all that should start within this time. A task is quick if it takes less.
    window_seconds = 0.015

    def __init__(self, pool: Any, outcomes: Outcomes, on_change: Callable[[], None]) -> None:
        self.waiting: deque[Delivery] = deque()
        self.watch = PoolWatch(pool, self._on_end)
        self.running = self.watch.running
        self.is_open = False
        self.pool_size = 1
        # Guards `waiting`. Only the event loop blocks on it: a signal handler must never.
        self.lock = threading.Lock()
        self._outcomes = outcomes
        self._journal = outcomes.journal
        self._on_change = on_change
        # On solo that would recurse, and a greenlet still holds the slot that the next one needs.
        self._end_starts_next = self.watch.forks or self.watch.has_threads
        self.quick_tasks: set[str] = set()
        self._quick_seconds = 0.001
        self._last_was_quick = self.is_running_alone = False

    @property
    def size(self) -> int:
        """How many tasks may be running."""
        return self.pool_size

    def admit(self, request: Any) -> None:
        """Takes the place of Celery's `on_task_request`."""
        if isinstance(request.message, TaskMessage):
            delivery = request.message.delivery
            if delivery not in self._outcomes.unacked:
                state.task_ready(request)
                return
            self._journal.note(delivery.serial, Progress.WAITING)
        else:
            delivery = Delivery(self._outcomes, "", 0, b"", math.inf)
        delivery.request = request
        self.waiting.append(delivery)
        self._on_change()

    def dispatch(self, more_are_held: bool = False) -> bool:
        """Start what can start now, and return whether there was any."""
        if not self.lock.acquire(blocking=False):
            self._on_change()
            return False
        started = False
        try:
            while (delivery := self._next_up()) and self._take_turn(delivery):
                self._start(delivery, more_are_held)
                started = True
        finally:
            self.lock.release()
        return started

    def needs_server(self) -> bool:
        """Whether a slot is free, and only a round trip keeps the next task from it."""
        delivery = self._next_up()
        return delivery is not None and not self._is_permitted(delivery)

    def can_start(self) -> bool:
        return self._next_up() is not None

    def can_start_quick_task(self) -> bool:
        if not self.waiting:
            return False
        first = self.waiting[0]
        return first.request.type in self.quick_tasks and not first.stamp.alone

    def next_to_ask(self) -> Delivery | None:
        """The first delivery that has a free slot, and needs only the leave of its limits."""
        if self._next_up() is None:
            return None
        ahead = list(self.waiting)[: self.size - len(self.running)]
        for position, delivery in enumerate(ahead):
            if delivery.stamp.alone and position:
                break
            if delivery.must_ask:
                return delivery
        return None

    def permit_lapses_at(self) -> float:
        try:
            return self.waiting[0].permit or math.inf
        except IndexError:
            return math.inf

    def forecast(self, now: float) -> tuple[int, int]:
        """How many waiting deliveries will start within the window, and how many more could."""
        if self.is_running_alone:
            return 0, 0
        free = max(self.size - len(self.running), 0)
        slots = free + self._count_ending_soon(now)
        room = free + (slots * int(self.window_seconds / self._quick_seconds) if self._last_was_quick else 0)
        count = 0
        for delivery in list(self.waiting):
            if delivery.stamp.alone:
                return count or int(not self.running), 0
            if delivery.must_ask:
                return count, 0
            if count == room or slots == 0:
                return count, 0
            count += 1
            slots -= delivery.request.type not in self.quick_tasks
        return count, room - count if slots else 0

    def learn(self, name: str, seconds: float, runs: int = 1) -> None:
        """Take note of how long a task took."""
        self._last_was_quick = seconds < self.window_seconds
        if self._last_was_quick:
            self.quick_tasks.add(name)
            self._quick_seconds += (seconds - self._quick_seconds) * min(runs / 8, 0.5)
        else:
            self.quick_tasks.discard(name)

    def expect_no_more_than(self, count: int) -> None:
        """Only so many fitted in a window, with the time that it took to fetch and read them."""
        self._quick_seconds = max(self._quick_seconds, self.window_seconds / count)

    def _learn_from(self, name: str, seconds: float) -> None:
        self.learn(name, seconds)

    def _count_ending_soon(self, now: float) -> int:
        since = now - self.window_seconds
        return sum([item.quick and item.started_at > since for item in list(self.running.values())])

    def _next_up(self) -> Delivery | None:
        if len(self.running) >= self.size or self.is_running_alone or not self.is_open:
            return None
        try:
            delivery = self.waiting[0]
        except IndexError:
            return None
        return None if (delivery.stamp.alone and self.running) or is_stopping() else delivery

    def _is_permitted(self, delivery: Delivery) -> bool:
        if time.monotonic() >= delivery.permit or delivery.must_ask:
            return False
        if delivery.cleared or (delivery.request.type in self.quick_tasks and not delivery.stamp.alone):
            return True
        # This one may be slow, or fatal: first send the acks, and take back the marks behind it.
        return not self._outcomes.acks and not any(item.permit for item in list(self.waiting)[1:2])

    def _take_turn(self, delivery: Delivery) -> bool:
        # Noted before the clock is read. The keeper does the reverse, so one of them sees the other.
        self._journal.note(delivery.serial, Progress.STARTED)
        if self._is_permitted(delivery):
            return True
        self._journal.note(delivery.serial, Progress.WAITING)
        return False

    def _start(self, delivery: Delivery, more_are_held: bool) -> None:
        request = self.waiting.popleft().request
        self.is_running_alone = delivery.stamp.alone
        delivery.quick = request.type in self.quick_tasks
        delivery.started_at = time.monotonic()
        self.running[request] = delivery
        self._journal.touch(bool(more_are_held or self.waiting or self._outcomes.acks))
        try:
            request.execute_using_pool(self.watch.pool)
        except TaskRevokedError:
            pass
        except Exception as error:
            logger.exception("Task %r could not be run.", request.id)
            if request in self.running and not (delivery.in_pool and delivery.job):
                delivery.in_pool = False
                state.task_ready(request)
                self._outcomes.bury(delivery, Death(Reason.INVALID, f"It could not be run: {error!r}"))
        if not delivery.in_pool:
            del self.running[request]
            self.is_running_alone = False

    def _on_end(self, delivery: Delivery) -> None:
        request, delivery.job = delivery.request, None
        # These would otherwise form cycles, which only the garbage collector frees.
        delivery.request = None
        self.running.pop(request, None)
        self.is_running_alone = False
        self._learn_from(request.type, time.monotonic() - delivery.started_at)
        if self._end_starts_next:
            self.dispatch()
        self._on_change()
