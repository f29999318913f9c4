"""The `process` span, and the metrics of a run."""

import sys
import time
from contextvars import ContextVar, Token
from typing import Any, NamedTuple
from weakref import WeakSet, WeakValueDictionary

from celery import signals, states
from celery.app.task import Context as Request
from opentelemetry import context, trace
from opentelemetry.context import Context
from opentelemetry.trace import Link, Span, SpanKind, Tracer

from beatqueue.broker.envelope import eta_of, mapping, sent_at_of
from beatqueue.telemetry import instruments, names
from beatqueue.telemetry.carriers import context_of
from beatqueue.telemetry.errors import error_type, record_error
from beatqueue.telemetry.labels import error_label, task_labels

_PROCESS = names.operation("process")
_FAIL = names.operation("settle") | {names.OPERATION_NAME: "fail"}


class Run(NamedTuple):
    task_id: str
    began: float
    labels: dict[str, str]
    span: Span | None
    token: Token[Context] | None
    # The run that this eager one is part of.
    outer: Run | None


_under_way: ContextVar[Run | None] = ContextVar("beatqueue_run", default=None)
# In a worker's main process, which is told only the id of a task whose child has died.
_received: WeakValueDictionary[str, Any] = WeakValueDictionary()
_reported: WeakSet[Any] = WeakSet()


def connect() -> None:
    signals.task_received.connect(_on_received)
    signals.task_prerun.connect(_begin)
    signals.task_failure.connect(_on_failure)
    signals.task_postrun.connect(_end)


def _on_received(request: Any, **_: Any) -> None:
    _received[request.id] = request


def _begin(task: Any, task_id: str, **_: Any) -> None:
    request, span, token = task.request, None, None
    labels = task_labels(_destination(request), task.name)
    if tracer := instruments.own_tracer():
        span, current = _start_span(tracer, _PROCESS, task, request)
        token = context.attach(current)
    _under_way.set(Run(task_id, time.perf_counter(), labels, span, token, _under_way.get()))
    if request.is_eager:
        return
    instruments.consumed.add(_PROCESS | labels)
    if _is_redelivered(request):
        instruments.redelivered.add(labels)
    elif (waited := _seconds_waited(request)) is not None:
        instruments.wait_time.record(waited, labels)


def _end(task: Any, task_id: str, state: str | None, retval: Any, **_: Any) -> None:
    if (run := _under_way.get()) is None or run.task_id != task_id:
        return
    _under_way.set(run.outer)
    request, seconds = task.request, time.perf_counter() - run.began
    error = _error_of(task, state, retval)
    try:
        if not request.is_eager:
            failure = {names.ERROR_TYPE: error_label(error_type(error))} if error is not None else {}
            instruments.run_time.record(seconds, _PROCESS | run.labels | failure)
            if state == states.SUCCESS:
                instruments.completed.add(run.labels)
            elif state == states.RETRY:
                instruments.retried.add(run.labels)
    finally:
        if run.span and run.token:
            context.detach(run.token)
            _end_span(run.span, request, state or states.FAILURE, error)


def _on_failure(sender: Any, task_id: str, exception: BaseException, **_: Any) -> None:
    is_running_here = (run := _under_way.get()) is not None and run.task_id == task_id
    request = sender.request if is_running_here else _request_that_was_lost(sender, task_id)
    if request is None:
        return
    if not request.is_eager:
        labels = task_labels(_destination(request), sender.name)
        instruments.failed.add(labels | {names.ERROR_TYPE: error_label(error_type(exception))})
    # Its process is gone, and perhaps its span too. Nobody else will show this in the trace.
    if not is_running_here and instruments.tracer:
        span, _current = _start_span(instruments.tracer, _FAIL, sender, request)
        _end_span(span, request, states.FAILURE, exception)


def _request_that_was_lost(task: Any, task_id: str) -> Any:
    """None the second time, as Celery signals a hard time limit twice."""
    if (held := _received.get(task_id)) is None:
        return task.request if task.request.id == task_id else Request(id=task_id)
    if held in _reported:
        return None
    _reported.add(held)
    return Request(held.request_dict)


def _start_span(tracer: Tracer, operation: dict[str, str], task: Any, request: Any) -> tuple[Span, Context]:
    """Return it, and the context in which it is current."""
    destination, links = _destination(request), []
    if request.is_eager:
        parent = context.get_current()
    else:
        parent = context_of(mapping(request.headers), Context())
        if (creation := trace.get_current_span(parent).get_span_context()).is_valid:
            links.append(Link(creation))
    attributes: dict[str, Any] = operation | {
        names.OLD_SYSTEM: operation[names.SYSTEM],
        names.DESTINATION: destination,
        names.TASK: task.name,
        names.MESSAGE_ID: str(request.id),
        names.CONVERSATION_ID: str(request.root_id or request.id),
        names.CLIENT_ID: str(request.hostname or ""),
    }
    attributes[names.RETRIES] = request.retries if type(request.retries) is int else 0
    attributes[names.REDELIVERED] = _is_redelivered(request)
    name = f"{operation[names.OPERATION_NAME]} {destination}".strip()
    kind = SpanKind.CONSUMER if operation is _PROCESS else SpanKind.CLIENT
    span = tracer.start_span(name, parent, kind, attributes, links)
    return span, trace.set_span_in_context(span, parent)


def _end_span(span: Span, request: Any, state: str, error: BaseException | None) -> None:
    span.set_attribute(names.STATE, state)
    if error is not None:
        record_error(span, error, (request.args, request.kwargs))
    span.end()


def _error_of(task: Any, state: str | None, retval: Any) -> BaseException | None:
    """None also for an exception that the task lists in `throws`."""
    if state in (states.SUCCESS, states.IGNORED):
        return None
    # With no state, an exception is on its way through Celery's tracer.
    error = sys.exception() if state is None else retval.exc if state == states.RETRY else retval
    return error if isinstance(error, BaseException) and not isinstance(error, tuple(task.throws)) else None


def _destination(request: Any) -> str:
    route = mapping(request.delivery_info)
    return names.destination(route.get("exchange"), route.get("routing_key"))


def _is_redelivered(request: Any) -> bool:
    return bool(mapping(request.delivery_info).get("redelivered"))


def _seconds_waited(request: Any) -> float | None:
    """None for a message of stock's transport, which does not say when it was sent."""
    if (sent_at := sent_at_of(mapping(request.properties))) is None:
        return None
    since = sent_at.timestamp()
    if eta := eta_of({"eta": request.eta}):
        since = max(since, eta.timestamp())
    if type(replayed := request.get("beatqueue_replayed")) is int:
        since = max(since, replayed / 1e6)
    return max(time.time() - since, 0)
