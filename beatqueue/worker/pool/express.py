"""The short way from a fetched message to Celery's tracer, for quick tasks that need nothing else.

It builds no request unless the task fails. Whatever it does not recognise is left for the receiver.
"""

import logging
import time
from collections.abc import Collection, Iterable
from functools import partial
from typing import Any, Literal, NamedTuple

import msgspec
from billiard.einfo import ExceptionInfo
from celery import Task, signals
from celery.worker import state

from beatqueue.broker.fetching import Fetched
from beatqueue.broker.journal import Progress
from beatqueue.broker.limits import LIMITS_HEADER
from beatqueue.broker.rewriting import REPLAYED_HEADER
from beatqueue.worker.celery_internals import uses_own_json_decoder
from beatqueue.worker.delivery import Delivery
from beatqueue.worker.dispatcher import Dispatcher
from beatqueue.worker.outcomes import Outcomes
from beatqueue.worker.pool.seat import Seat
from beatqueue.worker.requests import request_for
from beatqueue.worker.revokes import Revokes
from beatqueue.worker.verdicts import settle_failure

logger = logging.getLogger(__name__)

# Reading a larger one could use up the permit, and the receiver would then read it again.
MAX_MESSAGE_BYTES = 256 * 1024
_SPECIAL_HEADERS = frozenset({LIMITS_HEADER, REPLAYED_HEADER, "compression"})
_NO_TIME_LIMITS = [None, None]


class _Envelope(msgspec.Struct, forbid_unknown_fields=True, rename="kebab", gc=False):
    """A message with a stamp does not fit."""

    body: bytes
    content_type: Literal["application/json"]
    content_encoding: Literal["utf-8"]
    headers: dict[str, Any]
    properties: dict[str, Any]


class _Route(NamedTuple):
    trace: Any
    soft_time_limit: float | None
    time_limit: float | None


_decode_envelope = msgspec.json.Decoder(_Envelope).decode
_decode_body = msgspec.json.Decoder(tuple[list[Any], dict[str, Any], dict[str, Any]]).decode


class Express:
    def __init__(
        self, consumer: Any, seat: Seat, outcomes: Outcomes, dispatcher: Dispatcher, revokes: Revokes
    ) -> None:
        self._consumer = consumer
        self._seat = seat
        self._outcomes = outcomes
        self._dispatcher = dispatcher
        self._revokes = revokes
        self._routes: dict[str, _Route] = {}

    def review_tasks(self, async_names: Collection[str]) -> None:
        """Work out again which tasks may come this way."""
        consumer, pool, events = self._consumer, self._consumer.pool, self._consumer.event_dispatcher
        sends_events = events.enabled and (not events.groups or "task" in events.groups)
        is_open = (
            "application/json" in consumer.task_consumer.accept
            and uses_own_json_decoder()
            and not logging.getLogger("celery.worker.strategy").isEnabledFor(logging.INFO)
        )
        self._routes = {
            name: _Route(
                task.__trace__,
                task.soft_time_limit or pool.soft_time_limit,
                task.time_limit or pool.time_limit,
            )
            for name, task in consumer.app.tasks.items()
            if is_open
            and (task.Request, task.Strategy) == (Task.Request, Task.Strategy)
            and type(task).start_strategy is Task.start_strategy
            and not (sends_events and task.send_events)
            and not (task.rate_limit and not consumer.disable_rate_limits)
            and getattr(task, "beatqueue_keep_completed", None) is None
            and name not in async_names
        }

    def run(self, fetched: Iterable[Fetched], permit: float) -> int:
        """Run the first of these marked messages, for as long as they are plain. Return how many."""
        if not self._routes or signals.task_received.receivers:
            return 0
        seat, journal, outcomes = self._seat, self._seat.journal, self._outcomes
        routes, quick_tasks, window = (
            self._routes,
            self._dispatcher.quick_tasks,
            self._dispatcher.window_seconds,
        )
        note, acks, completed, totals = (
            journal.note,
            outcomes.acks,
            outcomes.tally.completed,
            state.total_count,
        )
        clock, hostname, revoked = time.monotonic, self._consumer.hostname, self._revokes.subjects
        revoked_here = state.revoked or ()
        ran, name, began = 0, "", clock()
        for token, serial, _, raw in fetched:
            if len(raw) > MAX_MESSAGE_BYTES:
                break
            try:
                envelope = _decode_envelope(raw)
                request, properties, body = envelope.headers, envelope.properties, envelope.body
                task_id, wanted, info = request["id"], request["task"], properties["delivery_info"]
                trace, soft, hard = routes[wanted]
                if (
                    wanted not in quick_tasks
                    or request.get("eta")
                    or request.get("expires")
                    or request.get("stamps")
                    or request.get("shadow")
                    or request.get("timelimit", _NO_TIME_LIMITS) != _NO_TIME_LIMITS
                    or not _SPECIAL_HEADERS.isdisjoint(request)
                    or type(task_id) is not str
                    or task_id in revoked
                    or task_id in revoked_here
                    or properties["body_encoding"] != "base64"
                    # kombu's JSON has types of its own.
                    or b"__type__" in body
                    or b"__type__" in raw
                ):
                    break
                args, kwargs, links = _decode_body(body)
                request["delivery_info"] = {
                    "exchange": info.get("exchange"),
                    "routing_key": info.get("routing_key"),
                    "priority": properties.get("priority"),
                    "redelivered": info.get("redelivered", False),
                }
            except ValueError, LookupError, TypeError, AttributeError, RecursionError:
                break
            request["properties"], request["hostname"], request["is_eager"] = properties, hostname, False
            request["reply_to"], request["args"], request["kwargs"] = properties.get("reply_to"), args, kwargs
            request["correlation_id"] = properties.get("correlation_id")
            request.update(links)

            # Noted before the clock is read. The keeper does the reverse, so one of them sees the other.
            note(serial, Progress.STARTED)
            if (now := clock()) >= permit:
                note(serial, Progress.WAITING)
                break
            if not ran:
                # Not sooner, or the keeper could take back the very message that is being read.
                journal.touch(server_is_behind=True)
            ran, name = ran + 1, wanted
            totals[name] += 1
            try:
                seat.begin(serial, now, soft, hard)
                try:
                    result, failed, _, _ = trace(task_id, args, kwargs, request)
                finally:
                    seat.end()
            except Exception:
                self._fail(Delivery(outcomes, token, serial, raw, permit), ExceptionInfo(), in_task=False)
                continue
            if failed:
                self._fail(Delivery(outcomes, token, serial, raw, permit), result, in_task=True)
            else:
                note(serial, Progress.DONE)
                acks.append(token)
                completed.append(token)
        if ran:
            state.all_total_count[0] += ran
            ended = clock()
            last_seconds = ended - seat.running_since
            self._dispatcher.learn(
                name, last_seconds if last_seconds > window else (ended - began) / ran, ran
            )
        return ran

    def _fail(self, delivery: Delivery, failure: Any, in_task: bool) -> None:
        delivery.in_pool = True
        try:
            request = request_for(self._consumer, delivery)
            request.acknowledged = not request.task.acks_late
            tell_celery = partial(request.on_failure, failure, return_ok=in_task)
            settle_failure(delivery, failure, tell_celery, in_task)
        except Exception:
            logger.exception("The end of a task could not be reported.")
        delivery.request = None
