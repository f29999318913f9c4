"""A child's life. It is a solo worker without remote control, on its own copy of the consumer."""

import os
import signal
import threading
import time
from collections import deque
from contextlib import suppress
from multiprocessing.connection import Connection
from types import SimpleNamespace
from typing import Any

from billiard.compat import mem_rss
from celery.concurrency.prefork import process_destructor, process_initializer
from celery.exceptions import SoftTimeLimitExceeded
from celery.worker import state
from kombu import Message
from kombu.asynchronous import Hub, set_event_loop
from kombu.common import QoS
from kombu.exceptions import OperationalError
from kombu.serialization import prepare_accept_content
from kombu.utils.functional import maybe_list

from beatqueue.broker.errors import BrokerError
from beatqueue.broker.fetching import Holder
from beatqueue.worker.pool.awaiting import await_coroutines_of
from beatqueue.worker.pool.buckets import Buckets
from beatqueue.worker.pool.child_intake import ChildIntake
from beatqueue.worker.pool.child_pool import ChildPool
from beatqueue.worker.pool.coroutines import Coroutines
from beatqueue.worker.pool.orders import Broadcast, Order, Orders, Revoked
from beatqueue.worker.pool.seat import Seat
from beatqueue.worker.pool.tracing import adapt_tracer

LISTEN_SECONDS = 0.05


class CutShort(BaseException):
    """Unwinds a task that the parent has told to stop. The parent then ends its delivery."""


def run_child(
    consumer: Any,
    buckets: Buckets,
    async_names: frozenset[str],
    most_coroutines: int,
    seat: Seat,
    holder: Holder,
    pipe: Connection,
) -> None:
    child = Child(consumer, seat, holder, pipe, Coroutines(async_names, most_coroutines, seat))
    consumer.bucket_for_task = buckets.bucket_for_task
    try:
        child.live()
    finally:
        process_destructor(os.getpid(), 0)


def _restore_signals() -> None:
    """In a process that a task forks, which has no say in this child's life."""
    for number in (signal.SIGTERM, signal.SIGUSR1, signal.SIGQUIT, signal.SIGHUP):
        signal.signal(number, signal.SIG_DFL)


class Child:
    def __init__(
        self, consumer: Any, seat: Seat, holder: Holder, pipe: Connection, coroutines: Coroutines
    ) -> None:
        self._consumer = consumer
        self._seat = seat
        self._holder = holder
        self._pipe = pipe
        self._parent = os.getppid()
        self._options = consumer.pool.options
        self._inbox: deque[Order] = deque()
        self._intake: ChildIntake | None = None
        self._coroutines = coroutines
        self._task_limits: object = None

        state.should_stop = state.should_terminate = None
        process_initializer(consumer.app, consumer.hostname)
        adapt_tracer(consumer.app)
        await_coroutines_of(consumer.app.tasks)
        signal.signal(signal.SIGTERM, self._on_term)
        signal.signal(signal.SIGUSR1, self._on_soft_limit)
        # These reach the whole process group, and it is for the parent to act on them.
        for number in (signal.SIGQUIT, signal.SIGHUP):
            # Not SIG_IGN, which programs that a task starts would inherit.
            signal.signal(number, lambda *_: None)
        os.register_at_fork(after_in_child=_restore_signals)

    def live(self) -> None:
        # Not before the parent has checked the server and mingled.
        while not any(isinstance(order, Orders) for order in self._inbox):
            if not self._listen_once():
                return
        try:
            intake = self._intake = self._take_over_consumer()
        except (BrokerError, OperationalError, *self._consumer.connection_errors):
            if self._must_retire():
                return
            raise
        threading.Thread(target=self._listen, name="beatqueue-listener", daemon=True).start()
        try:
            self._work(intake)
        except CutShort:
            self._seat.confirm_cut()
        self._seat.journal.begin_shutdown()
        intake.stop()
        self._coroutines.wait(while_=lambda: not self._seat.must_end_at_once and os.getppid() == self._parent)
        self._report_totals()

    def _work(self, intake: ChildIntake) -> None:
        hub, most_tasks = self._consumer.hub, self._options.get("maxtasksperchild")
        most_kilobytes = self._options.get("max_memory_per_child")
        intake.most_tasks = most_tasks or None
        hub.propagate_errors = self._consumer.connection_errors
        turns = hub.create_loop()
        while not self._must_retire():
            while self._inbox:
                self._obey(self._inbox.popleft(), intake)
            try:
                next(turns)
            except StopIteration:
                turns = hub.create_loop()
            except (BrokerError, *self._consumer.connection_errors):
                if not self._must_retire():
                    raise
            started = state.all_total_count[0]
            if (most_tasks and started >= most_tasks) or (
                started and most_kilobytes and mem_rss() > most_kilobytes
            ):
                return

    def _take_over_consumer(self) -> ChildIntake:
        """What the fork left of the parent's event loop and connection is never touched again."""
        consumer, app = self._consumer, self._consumer.app
        self._inherited = vars(consumer).copy()
        consumer.hub = set_event_loop(Hub())
        consumer.timer = consumer.hub.timer
        consumer.pool = ChildPool(app, self._seat, self._coroutines, self._options, self._report_totals)
        consumer.connection = app.connection_for_read()
        consumer.task_consumer = SimpleNamespace(accept=prepare_accept_content(app.conf.accept_content))
        consumer.qos = QoS(lambda **_: None, consumer.prefetch_multiplier)
        consumer.on_task_message = set()
        consumer.event_dispatcher = None
        del consumer.create_task_handler
        intake = ChildIntake(consumer, self._holder, self._seat, self._coroutines)
        consumer.on_task_request = intake.dispatcher.admit
        self._channel = consumer.connection.default_channel
        intake.start(self._channel)
        self._channel.poller.attach(consumer.hub)
        consumer.hub.call_repeatedly(LISTEN_SECONDS, self._report_totals)
        return intake

    def _obey(self, order: Order, intake: ChildIntake) -> None:
        match order:
            case Orders():
                self._apply(order, intake)
            case Revoked(ids, stamps):
                state.revoked.update(ids)
                for header, values in stamps.items():
                    state.revoked_stamps[header] = [
                        *state.revoked_stamps.get(header, ()),
                        *maybe_list(values),
                    ]
            case Broadcast(fields):
                message = Message(channel=self._channel, accept=self._consumer.task_consumer.accept, **fields)
                self._consumer.create_task_handler()(message)

    def _apply(self, orders: Orders, intake: ChildIntake) -> None:
        consumer, app = self._consumer, self._consumer.app
        app.clock.adjust(orders.clock)
        if consumer.event_dispatcher is None:
            # Unbuffered, or the start of a long task would be told only at its end.
            consumer.event_dispatcher = app.events.Dispatcher(
                app.connection_for_write(),
                hostname=consumer.hostname,
                enabled=orders.event_groups is not None,
            )
        consumer.event_dispatcher.groups = orders.event_groups or set()
        if orders.task_limits != self._task_limits:
            self._task_limits = orders.task_limits
            for name in orders.task_limits.keys() & app.tasks.keys():
                task = app.tasks[name]
                task.rate_limit, task.soft_time_limit, task.time_limit = orders.task_limits[name]
            consumer.reset_rate_limits()
            consumer.update_strategies()
        intake.follow(orders.queues)

    def _report_totals(self) -> None:
        if state.total_count:
            totals = dict(state.total_count)
            state.total_count.clear()
            with suppress(OSError):
                self._pipe.send(totals)

    def _must_retire(self) -> bool:
        return self._seat.journal.shutting_down or os.getppid() != self._parent

    def _listen(self) -> None:
        """On a thread, so that coroutines can be revoked while the main thread runs a task."""
        while True:
            self._coroutines.watch()
            if not self._listen_once():
                # Ends any wait for a server that is away, unless there is a task to see to its end.
                is_idle = not (self._seat.running or self._seat.coroutines or self._holder.tokens)
                state.should_stop = 0 if is_idle else None
                time.sleep(LISTEN_SECONDS)

    def _listen_once(self) -> bool:
        """Return False once the child is to retire."""
        try:
            if self._pipe.poll(LISTEN_SECONDS):
                self._inbox.append(order := self._pipe.recv())
                if isinstance(order, Revoked):
                    self._coroutines.revoke(order.ids, order.stamps)
                if self._intake is not None:
                    self._channel.poller.wake()
        except EOFError, OSError:
            self._seat.journal.begin_shutdown()
        return not self._must_retire()

    def _on_term(self, *_: object) -> None:
        """A TERM that the parent did not send, as to the whole process group, lets the task finish."""
        self._seat.journal.begin_shutdown()
        if self._seat.must_end_at_once:
            state.should_terminate = True
        if self._seat.is_doomed:
            raise CutShort

    def _on_soft_limit(self, *_: object) -> None:
        if self._seat.is_past_soft_limit or self._seat.is_doomed:
            raise SoftTimeLimitExceeded
