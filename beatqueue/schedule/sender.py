"""Turning claims into task messages."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from celery.result import denied_join_result

from beatqueue.schedule.brokers import Broker
from beatqueue.schedule.clock import SECOND, SharedClock
from beatqueue.schedule.errors import BrokerAway
from beatqueue.schedule.messages import Messenger, arguments_of
from beatqueue.schedule.names import RunId, task_id
from beatqueue.schedule.refusals import reason_of
from beatqueue.schedule.store.claims import Claim
from beatqueue.schedule.store.outcomes import GIVE_UP_AFTER, Outcomes
from beatqueue.schedule.store.replicas import DEAD_AFTER
from beatqueue.telemetry import hooks

logger = logging.getLogger(__name__)

RETRY_REJECTED_AFTER = 5 * SECOND
# After a longer stall another replica may have sent the rest of a batch, so that is left to be taken anew.
SURELY_HELD = DEAD_AFTER // 2


class UnsendableError(Exception):
    """The entry is at fault, not the broker, so trying again would not help."""


class Sender:
    def __init__(self, app: Any, namespace: str, broker: Broker, clock: SharedClock) -> None:
        self._app = app
        self._namespace = namespace
        self._broker = broker
        self._clock = clock
        self._last_error: BaseException = UnsendableError()

    def deliver(
        self, claims: Sequence[Claim], taken_at: int, outcomes: Outcomes, check_broker: Callable[[], object]
    ) -> None:
        """Give each claim an outcome. If the broker is away, put off the rest and raise `BrokerAway`."""
        unsent = self._send(claims, taken_at, outcomes) if claims else []
        try:
            # Either the broker is away or it rejects some message, which must not hold up the rest.
            if unsent:
                check_broker()
            while unsent:
                if self._send(unsent[:1], taken_at, outcomes):
                    check_broker()
                    self._set_aside(unsent[0], outcomes)
                del unsent[0]
        except BrokerAway:
            outcomes.put_off += ((claim, self._clock.now()) for claim in unsent)
            raise
        finally:
            hooks.observer.slots_sent(
                (claim.job.task, (self._clock.now() - claim.slot) / SECOND) for claim in outcomes.sent
            )

    def _send(self, claims: Sequence[Claim], taken_at: int, outcomes: Outcomes) -> list[Claim]:
        """Add to `outcomes` as they become known. Return the claims that the broker failed to take."""
        accepted = [] if self._broker.drops_repeats else outcomes.sent
        duplicates: dict[str, str] = {}
        try:
            producer = self._broker.producer
            # Nobody waits for these results, so the result backend is neither asked nor needed.
            with denied_join_result(), self._broker.batch(duplicates) as as_slot, _declaring_once(producer):
                messenger = Messenger(self._app, self._namespace, producer)
                for claim in claims:
                    if not self._broker.drops_repeats and self._clock.now() - taken_at > SURELY_HELD:
                        break
                    try:
                        with as_slot(claim):
                            self._publish(claim, messenger)
                    except UnsendableError as error:
                        _fail(claim, error.__cause__ or error, outcomes)
                    else:
                        accepted.append(claim)
        except self._broker.errors as error:
            self._last_error = error
            self._broker.disconnect()
            ended = {claim[:2] for claim in [*outcomes.sent, *(claim for claim, _ in outcomes.failed)]}
            return [claim for claim in claims if claim[:2] not in ended]
        for claim in accepted if accepted is not outcomes.sent else ():
            if duplicates and (holder := duplicates.get(task_id(claim.key, claim.slot))) is not None:
                logger.info("Schedule %r is skipped, as its last run has not finished.", claim.job.id)
                outcomes.skipped.append((claim, holder))
            else:
                outcomes.sent.append(claim)
        return []

    def _set_aside(self, claim: Claim, outcomes: Outcomes) -> None:
        """Deal with a claim that a working broker has just rejected."""
        now = self._clock.now()
        if now - claim.claimed_at > GIVE_UP_AFTER:
            _fail(claim, self._last_error, outcomes)
        else:
            logger.error(
                "The broker rejected schedule %r; will try again: %s", claim.job.id, self._last_error
            )
            outcomes.put_off.append((claim, now + RETRY_REJECTED_AFTER))

    def _publish(self, claim: Claim, messenger: Messenger) -> None:
        job = claim.job
        logger.info("Scheduler: Sending due task %s (%s)", job.id, job.task)
        try:
            arguments = arguments_of(job)
        except Exception as error:
            raise UnsendableError from error
        try:
            messenger.publish(job, RunId(claim.key, claim.slot), arguments)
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


def _fail(claim: Claim, error: BaseException, outcomes: Outcomes) -> None:
    reason = f"{type(error).__name__}: {reason_of(error)}"
    logger.error("Schedule %r could not be sent: %s", claim.job.id, reason, exc_info=error)
    outcomes.failed.append((claim, reason))
