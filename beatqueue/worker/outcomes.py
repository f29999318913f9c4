"""The one way that a delivery ends."""

import logging
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

from celery.worker import state
from msgspec.structs import replace

from beatqueue.broker import dead_letters, limits
from beatqueue.broker.dead_letters import COMPLETED, Death, Reason
from beatqueue.broker.envelope import Stamp
from beatqueue.broker.errors import BrokerError
from beatqueue.broker.fetching import Holder
from beatqueue.broker.journal import Journal, Progress
from beatqueue.broker.leases import Move
from beatqueue.broker.reaping import after_interruption
from beatqueue.worker.delivery import Delivery
from beatqueue.worker.tally import Tally

logger = logging.getLogger(__name__)


class Outcomes:
    """Called from pool threads and signal handlers too, so it takes no lock."""

    def __init__(self, holder: Holder, journal: Journal) -> None:
        self.holder = holder
        self.journal = journal
        self.tally = Tally(holder.leases.server)
        # What counts against the prefetch limit: Celery has not acknowledged these.
        self.unacked: set[Delivery] = set()
        # Finished deliveries, which the next fetch carries to the server.
        self.acks: deque[str] = deque()
        # Once fetching has stopped, each ack goes by itself.
        self.batching = True
        self.on_change: Callable[[], None] = lambda: None

    def on_ack(self, delivery: Delivery) -> None:
        """The lease of a task in the pool lasts until the task ends, however early Celery acknowledges."""
        if delivery.in_pool:
            self.unacked.discard(delivery)
            self.on_change()
        elif delivery in self.unacked:
            self.finish(delivery)

    def on_reject(self, delivery: Delivery, requeue: bool) -> None:
        if delivery.in_pool:
            delivery.wants_requeue = requeue
        elif delivery not in self.unacked:
            return
        elif requeue:
            self.requeue(delivery)
        else:
            self.bury(delivery, Death(Reason.REJECTED, "The worker rejected it before it ran.", notify=False))

    def succeed(self, delivery: Delivery) -> None:
        if delivery.token:
            self.tally.completed.append(delivery.token)
        if (keep := getattr(delivery.request.task, "beatqueue_keep_completed", None)) is None:
            self.finish(delivery)
        else:
            self.bury(delivery, Death(COMPLETED, "", notify=False, keep=keep))

    def retry(self, delivery: Delivery) -> None:
        """Its next attempt has been sent as a new message."""
        if delivery.token:
            self.tally.retried.append(delivery.token)
        self.finish(delivery)

    def finish(self, delivery: Delivery) -> None:
        self.unacked.discard(delivery)
        if delivery.token:
            self.journal.note(delivery.serial, Progress.DONE)
            if delivery.limits:
                self._release(delivery)
            self.acks.append(delivery.token)
            self.journal.touch(server_is_behind=True)
            if not self.batching:
                self.send_acks()
                self.tally.send()
        self.on_change()

    def bury(self, delivery: Delivery, death: Death) -> None:
        with self._settling([delivery]) as leased:
            if leased:
                name = self.holder.profile.name
                dead_letters.bury(self.holder.leases, delivery.token, delivery.summary(), name, death)

    def requeue(self, delivery: Delivery) -> None:
        """At the task's own wish: to the back of the queue, and uncounted."""
        with self._settling([delivery]) as leased:
            stamp = replace(delivery.stamp, due=False, redelivered=True)
            self.holder.leases.requeue([Move(token, stamp) for token in leased], to_back=True)

    def interrupt(self, delivery: Delivery, counted: bool) -> None:
        """Run again a task that was cut short, unless that has happened too often."""
        fate = after_interruption(
            delivery.stamp, self.holder.profile.max_deliveries, counted=counted, shared=False
        )
        if isinstance(fate, Death):
            self.bury(delivery, fate)
            return
        with self._settling([delivery]) as leased:
            self.holder.leases.requeue([Move(token, fate) for token in leased])

    def park(self, waits: Sequence[tuple[Delivery, Stamp, float, str]]) -> None:
        """Let the server hold each delivery for a number of seconds, under its task id."""
        with self._settling([delivery for delivery, *_ in waits]):
            self.holder.leases.requeue(
                [
                    Move(delivery.token, replace(stamp, due=True), delay_seconds=seconds, task_id=task_id)
                    for delivery, stamp, seconds, task_id in waits
                ],
                to_back=True,
            )

    def hand_back(self, deliveries: Sequence[Delivery]) -> None:
        """Return unstarted deliveries to the front of their queues."""
        with self._settling(sorted(deliveries, key=lambda delivery: delivery.serial)) as leased:
            for delivery in deliveries:
                self.journal.note(delivery.serial, Progress.WAITING)
                self.forget(delivery)
            self.holder.leases.requeue([Move(token) for token in leased])

    def forget(self, delivery: Delivery) -> None:
        """Drop an unstarted delivery whose lease has gone elsewhere."""
        self.unacked.discard(delivery)
        if delivery.request is not None:
            state.task_ready(delivery.request)

    def take_acks(self, most: int) -> list[str]:
        taken: list[str] = []
        try:
            while len(taken) < most:
                taken.append(self.acks.popleft())
        except IndexError:
            pass
        return taken

    def send_acks(self) -> None:
        tokens = self.take_acks(len(self.acks))
        with _logging_failure():
            self.after_acks(tokens, self.holder.leases.ack(tokens))
        self.holder.tokens.difference_update(tokens)

    def after_acks(self, tokens: Sequence[str], still_held: int) -> None:
        """A lease that was reaped may have left a letter, which the task's end proves wrong."""
        if still_held < len(tokens) and (withdrawn := dead_letters.withdraw(self.holder.leases, tokens)):
            logger.warning(
                "Tasks that were taken for lost have finished. Dead letters withdrawn: %d.", withdrawn
            )

    @contextmanager
    def _settling(self, deliveries: Sequence[Delivery]) -> Iterator[list[str]]:
        tokens = [delivery.token for delivery in deliveries if delivery.token]
        self.unacked.difference_update(deliveries)
        with _logging_failure():
            yield tokens
            self.holder.tokens.difference_update(tokens)
        for delivery in deliveries:
            if delivery.limits and not delivery.must_ask:
                self._release(delivery)
        self.on_change()

    def _release(self, delivery: Delivery) -> None:
        # If this fails, the next review of the limit sees that the lease has ended.
        with suppress(BrokerError):
            limits.release(self.holder.leases, delivery.token, delivery.limits)


@contextmanager
def _logging_failure() -> Iterator[None]:
    try:
        yield
    except BrokerError as error:
        logger.error("The end of a task was not recorded, so it will count as cut short. %s", error)
