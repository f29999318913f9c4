"""Ends the tasks that a child could not end itself."""

import logging
from contextlib import suppress
from typing import Any

from billiard.common import human_status
from billiard.einfo import ExceptionInfo
from celery.app.task import Context
from celery.exceptions import TimeLimitExceeded, WorkerLostError

from beatqueue.broker.errors import BrokerError
from beatqueue.broker.journal import Progress
from beatqueue.broker.keys import NOTICES
from beatqueue.broker.leases import lane_of, serial_of
from beatqueue.broker.reaping import reap
from beatqueue.worker.delivery import Delivery
from beatqueue.worker.outcomes import Outcomes
from beatqueue.worker.pool.child_process import ChildProcess
from beatqueue.worker.requests import request_for
from beatqueue.worker.verdicts import settle_failure

logger = logging.getLogger(__name__)


def adopt(consumer: Any, child: ChildProcess, token: str) -> Delivery | None:
    """A child's delivery with its request, unless it has ended or is not a task that can be read."""
    if lane_of(token).suffix == NOTICES or (raw := child.holder.leases.message(token)) is None:
        return None
    outcomes = Outcomes(child.holder, child.seat.journal)
    outcomes.batching = False
    delivery = Delivery(outcomes, token, serial_of(token), raw, 0)
    # So that Celery's acknowledgements are only noted, as for any task in a pool.
    delivery.in_pool = True
    with suppress(Exception):
        request = request_for(consumer, delivery)
        request.worker_pid = child.pid
        request.acknowledged = not request.task.acks_late and child.seat.journal.has_started(delivery.serial)
        return delivery
    return None


def report_soft_limit(consumer: Any, child: ChildProcess, serial: int, seconds: float) -> None:
    for delivery in _adopt_started(consumer, child, serial):
        delivery.request.on_timeout(True, seconds)


def settle_cut(consumer: Any, child: ChildProcess) -> None:
    """For a task that has stopped because it was told to."""
    cut, child.cut = child.cut, None
    for delivery in _adopt_started(consumer, child, cut.serial) if cut else ():
        if cut and cut.time_limit:
            _fail(delivery, TimeLimitExceeded(cut.time_limit))
        else:
            # Celery announced it as revoked when it asked for this.
            delivery.outcomes.finish(delivery)


def settle_all(consumer: Any, child: ChildProcess) -> bool:
    """For a child that has exited. Return whether it has no lease left."""
    status = human_status(child.exit_code)
    if child.exit_code and not child.cut and not child.seat.was_cut:
        logger.error("Pool process %d exited with %s.", child.pid, status)
    try:
        is_to_blame = not child.cut and not child.seat.was_cut
        settle_cut(consumer, child)
        # If several were running, any may have caused it. The reaper finds out which, over their next runs.
        if is_to_blame and len(started := _started_tokens(child)) == 1:
            for delivery in _adopt_started(consumer, child, serial_of(started[0])):
                _fail(delivery, WorkerLostError(f"Worker exited prematurely: {status}."))
        reap(child.holder.leases, child.seat.journal)
    except BrokerError as error:
        logger.warning("The leases of a pool process will run out by themselves. %s", error)
        return False
    return True


def _started_tokens(child: ChildProcess) -> list[str]:
    journal = child.seat.journal
    tokens = child.holder.leases.tokens()
    return [token for token in tokens if journal.progress(serial_of(token)) is Progress.STARTED]


def _adopt_started(consumer: Any, child: ChildProcess, serial: int) -> list[Delivery]:
    tokens = [token for token in _started_tokens(child) if serial_of(token) == serial]
    return [delivery for token in tokens if (delivery := adopt(consumer, child, token))]


def _fail(delivery: Delivery, error: Exception) -> None:
    try:
        raise error
    except Exception:
        failure = ExceptionInfo()

    def tell_celery() -> None:
        # In the order of the prefork pool.
        delivery.request.on_failure(failure)
        if isinstance(error, TimeLimitExceeded):
            delivery.request.on_timeout(False, error.args[0])

    # Celery 5.6 leaves receivers of `task_failure` without the request.
    stack = delivery.request.task.request_stack
    stack.push(Context(delivery.request.request_dict))
    try:
        settle_failure(delivery, failure, tell_celery, in_task=False)
    except Exception:
        logger.exception("The end of task %r could not be reported.", delivery.request.id)
    finally:
        stack.pop()
