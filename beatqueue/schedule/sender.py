"""Turning claims into task messages."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

from celery.beat import BeatLazyFunc
from celery.result import denied_join_result

from beatqueue.schedule.brokers import Broker
from beatqueue.schedule.clock import SECOND, SharedClock, to_datetime
from beatqueue.schedule.names import storable, task_id
from beatqueue.schedule.store.claims import Claim
from beatqueue.schedule.store.outcomes import GIVE_UP_AFTER, Outcomes
from beatqueue.schedule.store.replicas import DEAD_AFTER

logger = logging.getLogger(__name__)

RETRY_REJECTED_AFTER = 5 * SECOND
MAX_REASON_LENGTH = 2000
# After a longer stall another replica may have sent the rest of a batch, so that is left to be taken anew.
SURELY_HELD = DEAD_AFTER // 2


class UnsendableError(Exception):
    """The entry is at fault, not the broker, so trying again would not help."""


class Sender:
    def __init__(self, app: Any, broker: Broker, clock: SharedClock) -> None:
        self._app = app
        self._broker = broker
        self._clock = clock
        self._last_error: BaseException = UnsendableError()

    def send(self, claims: Sequence[Claim], taken_at: int, outcomes: Outcomes) -> list[Claim]:
        """Add to `outcomes` as they become known. Return the claims that the broker failed to take."""
        accepted = [] if self._broker.drops_repeats else outcomes.sent
        try:
            producer = self._broker.producer
            # Nobody waits for these results, so the result backend is neither asked nor needed.
            with denied_join_result(), self._broker.batch() as as_slot, _declaring_once(producer):
                for claim in claims:
                    if not self._broker.drops_repeats and self._clock.now() - taken_at > SURELY_HELD:
                        break
                    try:
                        with as_slot(claim):
                            self._publish(claim, producer)
                    except UnsendableError as error:
                        _fail(claim, error.__cause__ or error, outcomes)
                    else:
                        accepted.append(claim)
        except self._broker.errors as error:
            self._last_error = error
            self._broker.disconnect()
            ended = {claim[:2] for claim in [*outcomes.sent, *(claim for claim, _ in outcomes.failed)]}
            return [claim for claim in claims if claim[:2] not in ended]
        if accepted is not outcomes.sent:
            outcomes.sent += accepted
        return []

    def set_aside(self, claim: Claim, outcomes: Outcomes) -> None:
        """Deal with a claim that a working broker has just rejected."""
        now = self._clock.now()
        if now - claim.claimed_at > GIVE_UP_AFTER:
            _fail(claim, self._last_error, outcomes)
        else:
            logger.error(
                "The broker rejected schedule %r; will try again: %s", claim.job.id, self._last_error
            )
            outcomes.put_off.append((claim, now + RETRY_REJECTED_AFTER))

    def _publish(self, claim: Claim, producer: Any) -> None:
        job = claim.job
        logger.info("Scheduler: Sending due task %s (%s)", job.id, job.task)
        try:
            args = [_evaluated(value) for value in job.args]
            kwargs = {name: _evaluated(value) for name, value in job.kwargs.items()}
        except Exception as error:
            raise UnsendableError from error
        try:
            # kombu's own retry could repeat a message. The claim is the retry.
            options = {"task_id": task_id(claim.key, claim.slot), "retry": False, **job.options}
            options["headers"] = {
                **(options.get("headers") or {}),
                "celery_beat_task": True,
                "beatqueue_scheduled_at": _iso(claim.slot),
            }
            if task := self._app.tasks.get(job.task):
                task.apply_async(args, kwargs, producer=producer, **options)
            else:
                self._app.send_task(job.task, args, kwargs, producer=producer, **options)
        except self._broker.errors:
            raise
        except Exception as error:
            raise UnsendableError from error


@contextmanager
def _declaring_once(producer: Any) -> Iterator[None]:
    """For each message kombu copies the queue, just to find it declared: a fifth of the cost of a send."""
    declare, declared = producer.maybe_declare, {}

    def declare_if_new(entity: Any, *args: Any, **kwargs: Any) -> None:
        if id(entity) not in declared:
            declare(entity, *args, **kwargs)
            declared[id(entity)] = entity

    producer.maybe_declare = declare_if_new
    try:
        yield
    finally:
        del producer.maybe_declare


def _evaluated(value: Any) -> Any:
    return value() if isinstance(value, BeatLazyFunc) else value


@lru_cache(maxsize=16)
def _iso(slot: int) -> str:
    return to_datetime(slot).isoformat()


def _fail(claim: Claim, error: BaseException, outcomes: Outcomes) -> None:
    reason = f"{type(error).__name__}: {error}"[:MAX_REASON_LENGTH]
    logger.error("Schedule %r could not be sent: %s", claim.job.id, reason, exc_info=error)
    outcomes.failed.append((claim, storable(reason)))
