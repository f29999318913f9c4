"""One message, from the fetch that leased it to its end."""

from typing import TYPE_CHECKING, Any

from beatqueue.broker.envelope import NO_STAMP, Summary, summarize
from beatqueue.transport.message import Message

if TYPE_CHECKING:
    from beatqueue.worker.outcomes import Outcomes


class Delivery:
    """A broadcast has no lease, and so no token."""

    __slots__ = (
        "cleared",
        "in_pool",
        "job",
        "outcomes",
        "permit",
        "quick",
        "raw",
        "request",
        "serial",
        "stamp",
        "started_at",
        "token",
        "wants_requeue",
    )

    def __init__(self, outcomes: Outcomes, token: str, serial: int, raw: bytes, permit: float) -> None:
        self.outcomes = outcomes
        self.token = token
        self.serial = serial
        self.raw = raw
        self.stamp = NO_STAMP
        # The server knows that it may start until this monotonic time.
        self.permit = permit
        # Whether the server was brought up to date with this delivery's turn in view.
        self.cleared = False
        self.request: Any = None
        self.job: Any = None
        self.in_pool = self.quick = self.wants_requeue = False
        self.started_at = 0.0

    def summary(self) -> Summary:
        summary = summarize(self.raw)
        if summary.task is None and self.request is not None:
            # Protocol 1 keeps these in the body.
            return Summary(task_id=str(self.request.id), task=self.request.type)
        return summary

    # Celery calls these two with a logger and the errors to ignore.

    def ack(self, *_: Any) -> None:
        self.outcomes.on_ack(self)

    def reject(self, _logger: Any = None, _errors: Any = None, requeue: bool = False) -> None:
        self.outcomes.on_reject(self, requeue)


class TaskMessage(Message):
    """For custom requests and strategies that settle the message itself."""

    delivery: Delivery

    def ack(self, multiple: bool = False) -> None:
        self._state = "ACK"
        self.delivery.ack()

    def reject(self, requeue: bool = False) -> None:
        self._state = "REQUEUED" if requeue else "REJECTED"
        self.delivery.reject(requeue=requeue)

    def requeue(self) -> None:
        self.reject(requeue=True)
