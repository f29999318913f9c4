"""Sending many messages in few round trips."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from beatqueue.broker.sending import Outgoing
from beatqueue.broker.slots import Slot

if TYPE_CHECKING:
    from beatqueue.transport.channel import Channel

DEFAULT_SIZE = 1000
MAX_BYTES = 4 * 1024 * 1024
# Tasks that come from a slow generator should not wait for a thousand others.
LINGER_SECONDS = 0.05


class Batch:
    """Also the session behind kombu's `Producer.batch()`."""

    def __init__(self, channel: Channel, max_size: int = DEFAULT_SIZE) -> None:
        self.channel = channel
        self.may_overfill = True
        #: The id of each flushed task that was not queued, with that of the task that stands for it.
        self.duplicates: dict[str, str] = {}
        self._max_size = max_size
        self._pending: list[Outgoing] = []
        self._bytes = 0
        self._slot: Slot | None = None

    def publish(
        self, message: dict[str, Any], exchange: str, routing_key: str, plain: bool = False, **_: Any
    ) -> None:
        for item in self.channel.publisher.address(message, exchange, routing_key, plain):
            self.add(item._replace(slot=self._slot) if self._slot else item)
        if self._slot is None:
            self._after_adding()

    def add(self, outgoing: Outgoing) -> None:
        """Take a message that is already encoded."""
        self._pending.append(outgoing)
        self._bytes += len(outgoing.message)

    @contextmanager
    def slot(self, slot: Slot) -> Iterator[None]:
        """All that is published inside is dropped if the broker has accepted this slot before."""
        # A copy, because messages are grouped by the identity of their slot.
        self._slot, before = Slot(*slot), len(self._pending)
        try:
            yield
        except BaseException:
            del self._pending[before:]
            raise
        finally:
            self._slot = None
        self._after_adding()

    def is_due(self) -> bool:
        return len(self._pending) >= self._max_size or self._bytes >= MAX_BYTES

    def flush(self) -> None:
        pending = self._pending
        self.discard()
        if pending:
            self.duplicates |= self.channel.publisher.send_many(pending, self.may_overfill)

    def discard(self) -> None:
        self._pending, self._bytes = [], 0

    close = discard

    def _after_adding(self) -> None:
        if self.is_due():
            self.flush()


class PromptBatch(Batch):
    """Also due when nothing has been sent for a moment."""

    def __init__(self, channel: Channel, first_alone: bool = False) -> None:
        super().__init__(channel)
        self._due_at = 0 if first_alone else time.monotonic() + LINGER_SECONDS

    def is_due(self) -> bool:
        return time.monotonic() >= self._due_at or super().is_due()

    def flush(self) -> None:
        super().flush()
        self._due_at = time.monotonic() + LINGER_SECONDS


class ManualBatch(PromptBatch):
    """Never flushes by itself, so that its owner knows what has been sent."""

    def _after_adding(self) -> None:
        pass


class Capture(Batch):
    """Keeps each message as `(message, exchange, routing_key)`, and sends none."""

    def __init__(self, channel: Channel) -> None:
        super().__init__(channel)
        self.messages: list[tuple[dict[str, Any], str, str]] = []

    def publish(
        self, message: dict[str, Any], exchange: str, routing_key: str, plain: bool = False, **_: Any
    ) -> None:
        self.messages.append((message, exchange, routing_key))


@contextmanager
def diverted[B: Batch](batch: B) -> Iterator[B]:
    """Give `batch` all that is published on its channel."""
    channel = batch.channel
    outer, channel.batch = channel.batch, batch
    try:
        yield batch
    finally:
        channel.batch = outer


@contextmanager
def batched(producer: Any) -> Iterator[Batch]:
    """Buffer what `producer` publishes. An exception discards the part that has not been sent."""
    with diverted(Batch(producer.channel)) as batch:
        yield batch
        batch.flush()
