"""Keeps Celery's remote commands truthful about what lives on the server."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Any, Protocol
from weakref import WeakKeyDictionary

from celery.utils.imports import symbol_by_name
from celery.worker.control import Panel

from beatqueue.broker.delays import read_delayed, waiting_lanes
from beatqueue.broker.fetching import Holder
from beatqueue.broker.leases import live_holders
from beatqueue.transport.channel import Callback
from beatqueue.transport.control import store_revoke
from beatqueue.transport.message import Message

MAX_SCHEDULED_LISTED = 1000
# The priority that Celery gives an ETA on its timer.
_TIMER_PRIORITY = 6


class Intake(Protocol):
    holder: Holder
    queues: list[str]

    def add(self, queue: str, callback: Callback) -> None: ...
    def remove(self, queue: str) -> None: ...
    def stop(self) -> None: ...
    def around_command(self, name: str, arguments: dict[str, Any], handle: Callable[[], Any]) -> Any: ...


# By consumer. The commands are shared by every worker of the process, whatever its transport.
intakes: WeakKeyDictionary[Any, Intake] = WeakKeyDictionary()


def _list_delayed(consumer: Any, intake: Intake) -> list[dict[str, Any]]:
    """Of the workers that share a queue, one lists it, so that no task shows twice."""
    leases = intake.holder.leases
    earlier = [profile for name, profile in live_holders(leases.server).items() if name < leases.holder]
    queues = set(intake.queues).difference(*(profile.queues for profile in earlier))
    lanes = [lane for lane in waiting_lanes(leases.server) if lane.queue in queues]
    listed = []
    for delayed in islice(read_delayed(leases.server, lanes), MAX_SCHEDULED_LISTED):
        # An unknown or unreadable task was never listed on stock either.
        with suppress(Exception):
            message = Message(delayed.message, None)
            message.accept = consumer.task_consumer.accept
            task = consumer.app.tasks[message.headers["task"]]
            request = symbol_by_name(task.Request)(
                message, app=consumer.app, hostname=consumer.hostname, task=task
            )
            listed.append(
                {"eta": request.eta.isoformat(), "priority": _TIMER_PRIORITY, "request": request.info()}
            )
    return listed


def _extend_scheduled(original: Any) -> Any:
    def scheduled(state: Any, **arguments: Any) -> Any:
        intake = intakes.get(state.consumer)
        return original(state, **arguments) + (_list_delayed(state.consumer, intake) if intake else [])

    return scheduled


def _extend_revoke(method: str, original: Any) -> Any:
    """A stock client only broadcasts its revoke, so the workers that hear it store it."""

    def revoke(state: Any, **arguments: Any) -> Any:
        reply = original(state, **arguments)
        if intake := intakes.get(state.consumer):
            store_revoke(intake.holder.leases.server, {"method": method, "arguments": arguments})
        return reply

    return revoke


def let_intakes_wrap(name: str) -> None:
    original = Panel.data[name]

    def command(state: Any, **arguments: Any) -> Any:
        handle = partial(original, state, **arguments)
        intake = intakes.get(state.consumer)
        return intake.around_command(name, arguments, handle) if intake else handle()

    for alias in filter(None, (name, Panel.meta[name].alias)):
        Panel.data[alias] = command


Panel.data["scheduled"] = Panel.data["dump_schedule"] = _extend_scheduled(Panel.data["scheduled"])
for _method in ("revoke", "terminate", "revoke_by_stamped_headers"):
    Panel.data[_method] = _extend_revoke(_method, Panel.data[_method])
