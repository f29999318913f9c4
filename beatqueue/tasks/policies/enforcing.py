"""A task's rules, where it is sent and where it runs."""

import functools
import logging
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from celery import Task
from celery.exceptions import ImproperlyConfigured, Reject, Retry

from beatqueue.broker import locks
from beatqueue.broker.errors import BrokerError, Duplicate
from beatqueue.tasks.payload.codec import Codec
from beatqueue.tasks.payload.problems import Misfit
from beatqueue.tasks.publish.ids import new_id
from beatqueue.tasks.publish.templates import home_transport, really_sends
from beatqueue.transport.transport import Transport

logger = logging.getLogger(__name__)

_FIX = 'Set broker_transport = "beatqueue:Transport".'


class Ruled(Task):  # type: ignore[misc]
    """Comes after the user's base class, so that keys are made from the arguments that are really sent."""

    def apply_async(self, args: Any = None, kwargs: Any = None, *positional: Any, **options: Any) -> Any:
        app = self.app
        if really_sends(app) and not (
            isinstance(home_transport(app), Transport) and app.conf.task_protocol == 2
        ):
            raise ImproperlyConfigured(f"{_needs(self)} and Celery's default task_protocol. {_FIX}")
        ruled = with_headers(self, args, kwargs, options)
        rule = (ruled.get("headers") or {}).get(locks.UNIQUE_HEADER)
        if rule and not options.get("retries") and rule == _held_rule(self.request):
            # A run that sends its own successor hands the lock on.
            _unlock(self)
        if not positional:
            ruled = ruled | {"task_id": options.get("task_id") or new_id()}
        try:
            return super().apply_async(args, kwargs, *positional, **ruled)
        except Duplicate as duplicate:
            if locks.UNIQUE_HEADER in (options.get("headers") or ()):
                # The caller's own lock, such as a schedule's.
                raise
            # Celery has subscribed to the result of this id, and unsubscribes when a handle is dropped.
            self.AsyncResult(ruled.get("task_id") or duplicate.task_id)
            result = self.AsyncResult(duplicate.task_id)
            result.ignored = options.get("ignore_result", self.ignore_result)
            return result


def with_headers(task: Any, args: Any, kwargs: Any, options: dict[str, Any]) -> dict[str, Any]:
    """Headers that the call has already stay as they are. A retry has all that it needs."""
    rules, shape = task.beatqueue_rules, task.beatqueue_schema.sent
    if not rules.has_headers or options.get("retries"):
        return options
    try:
        args, kwargs = shape.convert(Codec.read, args or (), kwargs or {}, partial=True, foreign=True)
    except Misfit:
        # The next step of a chain, which a worker will refuse.
        return options
    kwargs = {
        name: value
        for name, value in kwargs.items()
        if shape.declares(name) and name not in task.beatqueue_schema.injected
    }
    headers = rules.headers(task.name, args, kwargs, may_drop=not _is_awaited(options))
    return options | {"headers": headers | (options.get("headers") or {})}


def unlocking(task: Any, run: Callable[..., Any]) -> Callable[..., Any]:
    """Free the lock before the result is stored, so that whoever has seen the result can send again."""

    @functools.wraps(run)
    def run_and_unlock(*args: Any, **kwargs: Any) -> Any:
        try:
            result = run(*args, **kwargs)
        except Retry, Reject:
            raise
        except Exception:
            _unlock(task)
            raise
        if not isinstance(result, Retry):
            _unlock(task)
        return result

    return run_and_unlock


def warn_of_ignored_rules(sender: Any, **_: Any) -> None:
    """A `worker_init` receiver."""
    app = sender.app
    ruled = [
        task
        for task in app.tasks.values()
        if (rules := getattr(task, "beatqueue_rules", None)) and rules.names
    ]
    if ruled and not isinstance(app.connection_for_read().transport, Transport):
        logger.warning("This worker ignores some options. %s. %s", "; ".join(map(_needs, ruled)), _FIX)


def _held_rule(request: Any) -> Any:
    return request.get(locks.UNIQUE_HEADER) or (request.headers or {}).get(locks.UNIQUE_HEADER)


def _unlock(task: Any) -> None:
    request = task.request
    rule = _held_rule(request)
    if request.called_directly or request.is_eager or not isinstance(rule, dict):
        return
    if rule.get("until") == "finished" and isinstance(transport := home_transport(task.app), Transport):
        # It lapses by itself a moment later.
        with suppress(BrokerError):
            locks.unlock(transport.server, rule["key"], request.id)


def _is_awaited(options: Mapping[str, Any]) -> bool:
    """Whether a canvas depends on this very message. Celery freezes the signatures of a canvas."""
    frozen = options.get("task_id") and options.get("reply_to")
    return bool(frozen or any(map(options.get, ("link", "chain", "chord", "group_id"))))


def _needs(task: Any) -> str:
    return (
        f"{task.name} has {', '.join(task.beatqueue_rules.names)}, for which it needs beatqueue's transport"
    )
