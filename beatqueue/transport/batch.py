"""Sending many messages in few round trips."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from beatqueue.broker.sending import Outgoing
from beatqueue.broker.slots import Slot

if TYPE_CHECKING:
    from beatqueue.transport.channel import Channel

DEFAULT_SIZE = 1000
MAX_BYTES = 4 * 1024 * 1024


class Batch:
    """Also the session behind kombu's `Producer.batch()`."""

    def __init__(self, channel: Channel, max_size: int = DEFAULT_SIZE) -> None:
        self.channel = channel
        self._max_size = max_size
        self._pending: list[Outgoing] = []
        self._bytes = 0
        self._slot: Slot | None = None

    def publish(self, message: dict[str, Any], exchange: str, routing_key: str, **_: Any) -> None:
        for item in self.channel.publisher.address(message, exchange, routing_key):
            self._pending.append(item._replace(slot=self._slot) if self._slot else item)
            self._bytes += len(item.message)
        if self._slot is None:
            self._flush_if_full()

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
        self._flush_if_full()

    def flush(self) -> None:
        pending = self._pending
        self.discard()
        if pending:
            self.channel.publisher.send(pending)

    def discard(self) -> None:
        self._pending, self._bytes = [], 0

    close = discard

    def _flush_if_full(self) -> None:
        if len(self._pending) >= self._max_size or self._bytes >= MAX_BYTES:
            self.flush()


@contextmanager
def batched(producer: Any) -> Iterator[Batch]:
    """Buffer what `producer` publishes. An exception discards the part that has not been sent."""
    channel = producer.channel
    batch = channel.batch = Batch(channel)
    try:
        yield batch
        batch.flush()
    finally:
        channel.batch = None
