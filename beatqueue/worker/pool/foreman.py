"""Stands where a worker's intake would. It fetches nothing, and passes on to the children what they need."""

import time
from collections import deque
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

from celery.worker import state
from kombu.utils.functional import maybe_list
from msgspec.structs import replace

from beatqueue.broker.fetching import Holder
from beatqueue.transport.channel import Callback, Channel
from beatqueue.transport.control import stamps_of
from beatqueue.transport.message import Message
from beatqueue.worker.pool.child_process import ChildProcess, receivers_of_moved_signals
from beatqueue.worker.pool.mirror import mirrored
from beatqueue.worker.pool.orders import Broadcast, Order, Orders, Revoked
from beatqueue.worker.pool.scaling import Scaling
from beatqueue.worker.pool.supervisor import TICK_SECONDS, Supervisor

_LISTING_COMMANDS = ("active", "reserved", "query_task")
_REVOKING_COMMANDS = ("revoke", "terminate", "revoke_by_stamped_headers")
_ORDERING_COMMANDS = ("rate_limit", "time_limit", "enable_events", "disable_events")
COMMANDS = (*_LISTING_COMMANDS, *_REVOKING_COMMANDS, *_ORDERING_COMMANDS, "stats")


class Foreman:
    def __init__(self, consumer: Any, holder: Holder, supervisor: Supervisor) -> None:
        self.holder = holder
        self.queues: list[str] = []
        self.step_at = 0.0
        self._consumer = consumer
        self._supervisor = supervisor
        self._scaling = Scaling(consumer.controller, supervisor, holder.leases.server)
        self._channel: Channel | None = None
        self._broadcasts: deque[Broadcast] = deque()
        self._orders_changed = False
        supervisor.on_start, supervisor.on_exit = self._watch, self._unwatch

    def start(self, channel: Channel) -> None:
        self._channel, self.queues, self._orders_changed = channel, [], True
        channel.poller.allow_waking()
        channel.poller.sources.append(self)
        for child in self._supervisor.children:
            self._watch(child)

    def stop(self) -> None:
        """Children have connections of their own, and go on while the parent reconnects."""
        if self._channel is not None:
            for child in self._supervisor.children:
                self._unwatch(child)
            self._channel.poller.sources.remove(self)
            self._channel = None

    # The channel's `Reader`.

    def add(self, queue: str, callback: Callback) -> None:
        self.queues = [*self.queues, queue]
        self._change_orders()

    def remove(self, queue: str) -> None:
        self.queues = [name for name in self.queues if name != queue]
        self._change_orders()

    # The poller's `Source`.

    def step(self, now: float) -> bool:
        self.step_at = now + TICK_SECONDS
        self._follow_receivers()
        self._supervisor.tick()
        self._scaling.step(now, self.queues, len(self._broadcasts))
        changed, self._orders_changed = self._orders_changed, False
        if changed:
            self.holder.enlist(replace(self.holder.profile, queues=tuple(self.queues)))
        for child in self._supervisor.children:
            if not child.has_orders:
                # These came by mingle or from a state file, and may be on no server.
                child.tell(Revoked(list(state.revoked), dict(state.revoked_stamps)))
            if changed or not child.has_orders:
                child.tell(self._orders())
                child.has_orders = True
        self._hand_out_broadcasts()
        return False

    def on_broadcast(self, message: Message) -> None:
        names = ("body", "content_type", "content_encoding", "delivery_info", "properties")
        fields = {name: getattr(message, name) for name in names}
        # Its body has been expanded already.
        headers = {name: value for name, value in message.headers.items() if name != "compression"}
        self._broadcasts.append(Broadcast(fields | {"headers": headers}))
        self.step_at = 0

    def around_command(self, name: str, arguments: dict[str, Any], handle: Callable[[], Any]) -> Any:
        if name == "stats":
            for child in self._supervisor.children:
                self._supervisor.collect_totals(child)
        mirrors = name in _LISTING_COMMANDS or name in _REVOKING_COMMANDS
        with (
            mirrored(self._consumer, self._supervisor, name in _REVOKING_COMMANDS)
            if mirrors
            else nullcontext()
        ):
            reply = handle()
        if name in _REVOKING_COMMANDS:
            ids = [str(task_id) for task_id in maybe_list(arguments.get("task_id")) or ()]
            self._tell_all(Revoked(ids, stamps_of(arguments.get("headers"))))
        elif name in _ORDERING_COMMANDS:
            self._tell_all(self._orders())
        return reply

    def _follow_receivers(self) -> None:
        """A receiver that is connected late, as from `worker_ready`, reaches only new children."""
        receivers = receivers_of_moved_signals()
        for child in self._supervisor.children:
            if not receivers <= child.receivers:
                child.retire()

    def _tell_all(self, order: Order) -> None:
        for child in self._supervisor.children:
            if child.has_orders:
                child.tell(order)

    def _orders(self) -> Orders:
        app, events = self._consumer.app, self._consumer.event_dispatcher
        return Orders(
            queues=self.queues,
            event_groups=set(events.groups) if events and events.enabled else None,
            clock=app.clock.value,
            task_limits={
                name: (task.rate_limit, task.soft_time_limit, task.time_limit)
                for name, task in app.tasks.items()
            },
        )

    def _hand_out_broadcasts(self) -> None:
        ready = [child for child in self._supervisor.children if child.has_orders and not child.is_retiring]
        # One that has just started a task is probably about to end it.
        recently = time.monotonic() - TICK_SECONDS
        free = [child for child in ready if not child.seat.running or child.seat.running_since > recently]
        for child in sorted(free, key=lambda child: bool(child.seat.running))[: len(self._broadcasts)]:
            child.tell(self._broadcasts.popleft())

    def _change_orders(self) -> None:
        self._orders_changed = True
        self._wake()

    def _wake(self) -> None:
        self.step_at = 0
        if channel := self._channel:
            channel.poller.wake()

    def _watch(self, child: ChildProcess) -> None:
        if self._channel is not None:
            self._channel.poller.watch(child.sentinel, self._wake)

    def _unwatch(self, child: ChildProcess) -> None:
        if self._channel is not None:
            self._channel.poller.unwatch(child.sentinel)
