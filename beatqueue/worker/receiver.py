"""From a leased message to Celery's request, or to wherever it belongs instead."""

import logging
import time
from typing import Any

from celery import signals
from celery.exceptions import InvalidTaskError, NotRegistered
from celery.utils.time import maybe_iso8601, maybe_make_aware
from kombu.exceptions import ContentDisallowed, DecodeError
from msgspec.structs import replace

from beatqueue.broker.dead_letters import Death, Reason
from beatqueue.broker.envelope import Stamp
from beatqueue.broker.journal import Progress
from beatqueue.broker.keys import NOTICES
from beatqueue.broker.leases import lane_of
from beatqueue.broker.limits import LIMITS_HEADER
from beatqueue.telemetry import hooks
from beatqueue.transport.channel import Channel
from beatqueue.worker.admissions import Admissions
from beatqueue.worker.delivery import Delivery, TaskMessage
from beatqueue.worker.notices import announce_death, bare_notice
from beatqueue.worker.outcomes import Outcomes
from beatqueue.worker.revokes import Revokes

logger = logging.getLogger(__name__)

# A nearer ETA waits on Celery's own timer.
MIN_PARK_SECONDS = 0.05
MAX_RETRY_SECONDS = 10
MAX_RETRIES = 1000

_MALFORMED = (
    InvalidTaskError,
    ContentDisallowed,
    DecodeError,
    LookupError,
    TypeError,
    ValueError,
    AttributeError,
)


class Receiver:
    def __init__(self, consumer: Any, outcomes: Outcomes, admissions: Admissions) -> None:
        server = outcomes.holder.leases.server
        self.revokes = Revokes(server)
        self._consumer = consumer
        self._outcomes = outcomes
        self._admissions = admissions
        self._options = server.options
        self._to_park: list[tuple[Delivery, Stamp, float, str]] = []

    def receive(self, delivery: Delivery, channel: Channel) -> bool:
        """Return False if it is only going back to wait on the server."""
        try:
            message = TaskMessage(delivery.raw, channel)
        except Exception as error:
            if lane_of(delivery.token).suffix != NOTICES:
                self._outcomes.bury(delivery, Death(Reason.INVALID, f"It is not a Celery message: {error}"))
                return True
            message = TaskMessage(bare_notice(delivery.summary()), channel)
        message.delivery, delivery.stamp = delivery, message.stamp
        message.accept = self._consumer.task_consumer.accept
        parked_before, stays = len(self._to_park), True
        try:
            if message.stamp.dead:
                self._announce(message)
            else:
                stays = self._receive_task(message)
        except Exception as error:
            self._on_error(message, error)
        return stays and len(self._to_park) == parked_before

    def park_delayed(self) -> None:
        if self._to_park:
            waits, self._to_park = self._to_park, []
            self._outcomes.park(waits)

    def _receive_task(self, message: TaskMessage) -> bool:
        delivery, headers = message.delivery, message.headers
        if message.errors:
            raise DecodeError(message.errors[0][1])
        # Protocol 1 has everything in the body.
        payload = None if "task" in headers else message.decode()
        fields = headers if payload is None else payload
        _check_fields(fields)
        if revoked := self.revokes.apply(fields, message.properties, message.stamp):
            # A cancel also makes a task expire, for stock workers. Here it should count as revoked.
            fields["expires"] = None
        if fields.get("eta") is not None:
            if revoked or message.stamp.early:
                fields["eta"] = None
            elif (wait := self._seconds_to_wait(fields["eta"], message.stamp)) > MIN_PARK_SECONDS:
                self._park(message, message.stamp, wait, fields["id"])
                return False
        strategy = self._consumer.strategies.get(fields["task"])
        if strategy is None and message.stamp.revoked:
            self._consumer.app.backend.mark_as_revoked(fields["id"], "revoked")
            self._outcomes.finish(delivery)
            return True
        if strategy is None:
            self._on_unknown_task(message, fields["task"], fields["id"])
            return True
        is_limited = LIMITS_HEADER in fields or self._admissions.limited_queues
        if is_limited and not self._admissions.on_arrival(delivery, fields):
            return False
        strategy(message, payload, delivery.ack, delivery.reject, self._consumer.on_task_message)
        return True

    def _seconds_to_wait(self, eta: Any, stamp: Stamp) -> float:
        if stamp.due or not self._options.server_side_delays:
            return 0
        return float(
            maybe_make_aware(maybe_iso8601(eta), self._consumer.app.timezone).timestamp() - time.time()
        )

    def _park(self, message: TaskMessage, stamp: Stamp, seconds: float, task_id: object) -> None:
        self._to_park.append((message.delivery, stamp, seconds, str(task_id)))

    def _on_unknown_task(self, message: TaskMessage, name: str, task_id: object) -> None:
        """In a deploy, a task may arrive before the code that runs it."""
        now, patience = time.time(), self._options.unknown_task_seconds
        since = message.stamp.unknown_since or now
        if (left := since + patience - now) > 0:
            if not message.stamp.unknown_since:
                logger.warning(
                    "Task %r[%r] is not registered here. It waits up to %g s for a worker that has it.",
                    *(name, task_id, patience),
                )
            wait = min(max((now - since) / 4, 1), MAX_RETRY_SECONDS, left)
            self._park(message, replace(message.stamp, unknown_since=since), wait, task_id)
            return
        error = f"No worker had {name!r} registered. Import its module in the worker, then replay it."
        self._outcomes.bury(message.delivery, Death(Reason.UNKNOWN_TASK, error))
        signals.task_unknown.send(
            self._consumer, message=message, exc=NotRegistered(name), name=name, id=task_id
        )

    def _announce(self, message: TaskMessage) -> None:
        self._outcomes.journal.note(message.delivery.serial, Progress.STARTED)
        announce_death(self._consumer, message)
        queue = lane_of(message.delivery.token).queue
        hooks.observer.task_died(queue, message.headers.get("task"), message.stamp.dead)
        self._outcomes.finish(message.delivery)

    def _on_error(self, message: TaskMessage, error: Exception) -> None:
        delivery, stamp = message.delivery, message.stamp
        if delivery.request is not None or delivery not in self._outcomes.unacked:
            logger.error("Error after a task was received.", exc_info=error)
        elif not isinstance(error, _MALFORMED) and stamp.retried < MAX_RETRIES:
            # Most likely the result backend is away.
            logger.error("A message could not be handled, and will be tried again: %r", error)
            wait = min(2**stamp.retried, MAX_RETRY_SECONDS)
            self._park(
                message, replace(stamp, retried=stamp.retried + 1), wait, message.headers.get("id", "")
            )
        elif stamp.dead:
            logger.error("The result of a dead task could not be stored.", exc_info=error)
            self._outcomes.finish(delivery)
        else:
            self._outcomes.bury(delivery, Death(Reason.INVALID, f"{type(error).__name__}: {error}"))
            signals.task_rejected.send(self._consumer, message=message, exc=error)


def _check_fields(fields: Any) -> None:
    """Celery would only trip over these later, in places where that ends the worker."""
    if not isinstance(fields, dict) or not isinstance(fields.get("task"), str):
        raise InvalidTaskError("it names no task")
    if isinstance(fields.get("id"), list | dict | None):
        raise InvalidTaskError("it has no task id")
    match fields.get("timelimit"):
        case None | [None | int() | float(), None | int() | float()]:
            pass
        case other:
            raise InvalidTaskError(f"timelimit is {other!r}, and must be two numbers or nulls")
