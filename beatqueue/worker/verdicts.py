"""What a task's failure means for its message."""

from collections.abc import Callable
from typing import Any

from billiard.einfo import ExceptionWithTraceback
from celery.exceptions import Ignore, Reject, Retry, Terminated, WorkerLostError
from celery.worker import state
from kombu.utils.encoding import safe_repr

from beatqueue.broker.dead_letters import Death, Reason
from beatqueue.broker.reaping import lost_with
from beatqueue.worker.celery_internals import was_cancelled, was_revoked
from beatqueue.worker.delivery import Delivery


def settle_failure(delivery: Delivery, failure: Any, tell_celery: Callable[[], None], in_task: bool) -> None:
    """Let Celery handle `failure`, an ExceptionInfo, and then end the delivery to match.

    `in_task` says that the task raised it, so that it is not a fault of the pool.
    """
    request, error = delivery.request, failure.exception
    error = error.exc if isinstance(error, ExceptionWithTraceback) else error
    lost = not in_task and isinstance(error, WorkerLostError | SystemExit | KeyboardInterrupt)

    # Celery's events are the one place where it says what it made of a failure.
    events, send_event = set(), request.send_event

    def note_event(kind: str, **fields: Any) -> None:
        events.add(kind)
        send_event(kind, **fields)

    request.send_event = note_event
    # A late-ack task runs again after the loss of its process, unless its author has said otherwise.
    rerun_by_default = lost and request.task.reject_on_worker_lost is None
    try:
        if rerun_by_default:
            request.task.reject_on_worker_lost = True
        tell_celery()
    finally:
        if rerun_by_default:
            request.task.reject_on_worker_lost = None
        del request.send_event
        _settle(delivery, error, str(failure.traceback or ""), lost, events)


def settle_cut_short(delivery: Delivery) -> None:
    """For a task that was killed, by a cold shutdown or by `terminate`."""
    outcomes = delivery.outcomes
    # A greenlet may end before Celery has announced the revoke.
    if was_revoked(delivery.request) or delivery.request.id in state.revoked:
        outcomes.finish(delivery)
    elif delivery.request.task.acks_late:
        outcomes.interrupt(delivery, counted=False)
    else:
        outcomes.bury(delivery, lost_with(outcomes.holder.profile.name))


def _settle(delivery: Delivery, error: BaseException, traceback: str, lost: bool, events: set[str]) -> None:
    outcomes, request = delivery.outcomes, delivery.request
    if was_revoked(request) or isinstance(error, Ignore):
        outcomes.finish(delivery)
    elif isinstance(error, Retry) or "task-retried" in events:
        outcomes.retry(delivery)
    elif "task-succeeded" in events:
        outcomes.succeed(delivery)
    elif was_cancelled(request) and (lost or isinstance(error, Terminated)) and not delivery.wants_requeue:
        settle_cut_short(delivery)
    elif isinstance(error, Reject):
        if delivery.wants_requeue:
            outcomes.requeue(delivery)
        else:
            notify = "task-failed" not in events
            outcomes.bury(delivery, Death(Reason.REJECTED, safe_repr(error), traceback, notify))
    elif delivery.wants_requeue:
        outcomes.interrupt(delivery, counted=not outcomes.journal.shutting_down)
    else:
        reason = Reason.INVALID if getattr(error, "invalid_message", False) else Reason.FAILED
        reason = Reason.WORKER_LOST if lost else reason
        keep = getattr(request.task, "beatqueue_keep_failed", None) if reason is Reason.FAILED else None
        outcomes.bury(delivery, Death(reason, safe_repr(error), traceback, notify=False, keep=keep))
