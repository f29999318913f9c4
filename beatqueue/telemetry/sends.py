"""The `send` span, and the count of sends."""

import threading
from collections.abc import Callable
from contextvars import ContextVar
from functools import wraps
from typing import Any, NamedTuple

from celery import signals
from kombu import Producer
from opentelemetry import context, trace
from opentelemetry.context import Context
from opentelemetry.trace import Span, SpanKind

from beatqueue.broker.errors import Duplicate
from beatqueue.tasks.publish.template import Template
from beatqueue.telemetry import instruments, names
from beatqueue.telemetry.carriers import context_of, write_context
from beatqueue.telemetry.errors import error_type, record_error
from beatqueue.telemetry.labels import error_label, task_labels
from beatqueue.telemetry.role import Role

_SEND = names.operation("send")


class Send(NamedTuple):
    span: Span | None
    labels: dict[str, str]
    arguments: Any
    # One that was under way when a signal's receiver made this one.
    outer: Send | None


_under_way: ContextVar[Send | None] = ContextVar("beatqueue_send", default=None)


def connect() -> None:
    signals.before_task_publish.connect(_begin)
    signals.after_task_publish.connect(_on_published)
    # No signal tells of a send that failed.
    for publisher in (Producer, Template):
        publisher.publish = _ending_on_error(publisher.publish)  # type: ignore[method-assign]


def _begin(sender: str, body: Any, exchange: Any, routing_key: Any, headers: Any, **_: Any) -> None:
    destination, span = names.destination(exchange, routing_key), None
    # Protocol 1 has everything in the body.
    fields = body if isinstance(body, dict) else headers
    arguments = (body.get("args"), body.get("kwargs")) if fields is body else body[:2]
    if tracer := instruments.own_tracer():
        attributes = _SEND | {
            names.OLD_SYSTEM: _SEND[names.SYSTEM],
            names.DESTINATION: destination,
            names.TASK: sender,
            names.MESSAGE_ID: str(fields.get("id")),
            names.CONVERSATION_ID: str(fields.get("root_id") or fields.get("id")),
        }
        if is_slot := _is_slot(headers):
            attributes[names.SCHEDULED_AT] = str(headers.get("beatqueue_scheduled_at", ""))
        parent = Context() if is_slot else _parent(headers)
        span = tracer.start_span(f"send {destination}", parent, SpanKind.PRODUCER, attributes)
        write_context(headers, trace.set_span_in_context(span, parent))
    _under_way.set(Send(span, _SEND | task_labels(destination, sender), arguments, _under_way.get()))


def _is_slot(headers: dict[str, Any]) -> bool:
    return "celery_beat_task" in headers and Role.scheduler_thread == threading.get_ident()


def _parent(headers: dict[str, Any]) -> Context:
    """The current span, or else one that the caller put in the headers."""
    current = context.get_current()
    return current if trace.get_current_span().get_span_context().is_valid else context_of(headers, current)


def _on_published(**_: Any) -> None:
    _end(None)


def _ending_on_error(publish: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(publish)
    def publish_or_end(*args: Any, **kwargs: Any) -> Any:
        try:
            return publish(*args, **kwargs)
        except BaseException as error:
            _end(error)
            raise

    return publish_or_end


def _end(error: BaseException | None) -> None:
    if (send := _under_way.get()) is None:
        return
    _under_way.set(send.outer)
    span, labels = send.span, send.labels
    if isinstance(error, Duplicate):
        if span:
            span.set_attribute(names.DUPLICATE_OF, error.task_id)
    elif error is not None:
        labels[names.ERROR_TYPE] = error_label(error_type(error))
        if span:
            record_error(span, error, send.arguments)
    instruments.sent.add(labels)
    if span:
        span.end()
    elif error is not None and Role.scheduler_thread == threading.get_ident():
        # opentelemetry-instrumentation-celery leaves a failed send's span current, to adopt all later slots.
        context.attach(Context())
