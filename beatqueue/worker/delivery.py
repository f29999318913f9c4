"""One message, from the fetch that leased it to its end."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from beatqueue.broker.envelope import NO_STAMP, Summary, summarize
from beatqueue.broker.limits import Limit
from beatqueue.transport.message import Message, load_json
from beatqueue.worker.celery_internals import uses_own_json_decoder

if TYPE_CHECKING:
    from beatqueue.worker.outcomes import Outcomes

_JSON = "application/json"


class Delivery:
    """A broadcast has no lease, and so no token."""

    __slots__ = (
        "cleared",
        "deferred",
        "in_pool",
        "job",
        "limits",
        "must_ask",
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
        "was_killed",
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
        # Whether Celery held it back, for a rate limit or an ETA, before offering it to the pool.
        self.deferred = False
        self.limits: Sequence[Limit] = ()
        # Whether its limits have yet to let it start.
        self.must_ask = False
        self.request: Any = None
        self.job: Any = None
        self.in_pool = self.quick = self.wants_requeue = self.was_killed = False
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

    @property
    def is_plain_json(self) -> bool:
        """Whether kombu would decode the body with its own JSON decoder."""
        return bool(
            self.content_type == _JSON
            and self.content_encoding == "utf-8"
            and self.accept
            and _JSON in self.accept
            and uses_own_json_decoder()
        )

    def _decode(self) -> Any:
        return load_json(self.body) if self.body and self.is_plain_json else super()._decode()

    def ack(self, multiple: bool = False) -> None:
        self._state = "ACK"
        self.delivery.ack()

    def reject(self, requeue: bool = False) -> None:
        self._state = "REQUEUED" if requeue else "REJECTED"
        self.delivery.reject(requeue=requeue)

    def requeue(self) -> None:
        self.reject(requeue=True)
