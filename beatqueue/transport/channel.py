"""A kombu channel: declaring, publishing and consuming."""

import logging
import os
from collections.abc import Callable
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Protocol

from amqp.protocol import queue_declare_ok_t
from kombu.exceptions import ChannelError
from kombu.transport import virtual
from kombu.transport.base import to_rabbitmq_queue_arguments

from beatqueue.broker import bindings
from beatqueue.broker.bindings import Binding
from beatqueue.broker.dead_letters import Death, Reason
from beatqueue.broker.envelope import new_delivery_tag
from beatqueue.broker.fetching import Sources
from beatqueue.transport.batch import Batch
from beatqueue.transport.client import close_client, redis_client
from beatqueue.transport.control import MAILBOX_SUFFIX
from beatqueue.transport.errors import as_kombu_errors
from beatqueue.transport.feed import Feed, Unacked, take_one
from beatqueue.transport.message import Message
from beatqueue.transport.publishing import Publisher

if TYPE_CHECKING:
    from beatqueue.transport.transport import Transport

logger = logging.getLogger(__name__)

type Callback = Callable[[Message], None]


class Reader(Protocol):
    """Fetches from queues for a channel's consumers."""

    def add(self, queue: str, callback: Callback) -> None: ...
    def remove(self, queue: str) -> None: ...


class Prefetch:
    """The part of kombu's QoS that its callers use."""

    def __init__(self, outstanding: Callable[[], int]) -> None:
        self.prefetch_count = 0
        self._outstanding = outstanding

    def can_consume(self) -> bool:
        return not self.prefetch_count or self._outstanding() < self.prefetch_count


class Channel(virtual.Channel):  # type: ignore[misc]
    supports_fanout = True
    queue_order_strategy = "round_robin"
    from_transport_options = (*virtual.Channel.from_transport_options, "queue_order_strategy")

    def __init__(self, connection: Transport, **kwargs: Any) -> None:
        super().__init__(connection, **kwargs)
        self.server = connection.server
        self.poller = connection.poller
        # Monitoring tools read these from a Redis channel.
        self.sep = self.server.options.sep
        self.priority_steps = list(self.server.options.priority_steps)
        self.global_keyprefix = self.server.options.global_keyprefix
        self.publisher = Publisher(self, connection.declarations)
        self.batch: Batch | None = None
        # A worker puts its own reader here, under its kombu consumer of tasks.
        self.readers: dict[object, Reader] = {}
        self._declarations = connection.declarations
        self._subscriber = connection.subscriber
        self._topics = connection.topics
        self._feeds: dict[bool, Feed] = {}
        self._cancellers: dict[str, Callable[[], None]] = {}
        self._unacked: Unacked | None = None
        self._prefetch = Prefetch(lambda: len(self._unacked.messages) if self._unacked else 0)
        self._pid = os.getpid()

    @property
    def qos(self) -> Prefetch:
        return self._prefetch

    @property
    def unacked(self) -> Unacked:
        if self._unacked is None:
            self._unacked = Unacked(self.server)
        return self._unacked

    @cached_property
    @as_kombu_errors
    def client(self) -> Any:
        return redis_client(self.server)

    # Declaring

    def typeof(self, exchange: str, default: str = "direct") -> Any:
        # Celery declares nothing when it sends to a `Broadcast`, so only the server can tell.
        if exchange not in self.state.exchanges and bindings.is_fanout(self.server, exchange):
            self.exchange_declare(exchange, "fanout")
        return super().typeof(exchange, default)

    def prepare_queue_arguments(self, arguments: dict[str, Any], **kwargs: Any) -> Any:
        return to_rabbitmq_queue_arguments(arguments, **kwargs)

    @as_kombu_errors
    def queue_declare(self, queue: str | None = None, passive: bool = False, **kwargs: Any) -> Any:
        queue = queue or f"amq.gen-{new_delivery_tag()}"
        if passive:
            # As on stock, a queue exists only while it has messages.
            if not (size := self._size(queue)):
                raise ChannelError(
                    f"NOT_FOUND - no queue {queue!r}", (50, 10), "Channel.queue_declare", "404"
                )
            return queue_declare_ok_t(queue, size, 0)
        milliseconds = (kwargs.get("arguments") or {}).get("x-expires")
        expires = float(milliseconds) / 1000 if milliseconds else None
        return queue_declare_ok_t(
            queue, self._declarations.declare(queue, not kwargs.get("auto_delete"), expires), 0
        )

    @as_kombu_errors
    def queue_bind(self, queue: str, exchange: str | None = None, routing_key: str = "", **_: Any) -> None:
        exchange = exchange or "amq.direct"
        if self.typeof(exchange).type == "fanout":
            self._topics[queue] = self.server.keys.topic(exchange, (routing_key or "").replace("#", "*"))
            # Whoever sends events or control commands declares their exchange.
            if not exchange.endswith((MAILBOX_SUFFIX, "celeryev")):
                self._declarations.bind_fanout(exchange)
        else:
            self._declarations.bind(exchange, self._binding(queue, exchange, routing_key))

    @as_kombu_errors
    def queue_unbind(self, queue: str, exchange: str | None = None, routing_key: str = "", **_: Any) -> None:
        exchange = exchange or "amq.direct"
        self._declarations.unbind(exchange, self._binding(queue, exchange, routing_key))

    @as_kombu_errors
    def queue_delete(self, queue: str, if_unused: bool = False, if_empty: bool = False, **_: Any) -> None:
        if not (if_empty and self._size(queue)):
            self._declarations.delete(queue)

    @as_kombu_errors
    def get_table(self, exchange: str) -> list[Binding]:
        return list(self._declarations.table(exchange))

    @as_kombu_errors
    def _purge(self, queue: str) -> int:
        return bindings.purge(self.server, queue)

    @as_kombu_errors
    def _size(self, queue: str) -> int:
        return bindings.declare_queue(self.server, queue, lasting=False, expires_seconds=None)

    def _binding(self, queue: str, exchange: str, routing_key: str) -> Binding:
        _, pattern, _ = self.typeof(exchange).prepare_bind(queue, exchange, routing_key or "", None)
        return Binding(routing_key or "", pattern or "", queue)

    # Publishing

    def basic_publish(self, message: dict[str, Any], exchange: str, routing_key: str, **_: Any) -> None:
        if self.batch is not None:
            self.batch.publish(message, exchange, routing_key)
        elif outgoing := self.publisher.address(message, exchange, routing_key):
            self.publisher.send(outgoing)

    def create_publish_batch(self, max_size: int) -> Batch:
        return Batch(self, max_size)

    # Consuming

    @as_kombu_errors
    def basic_consume(
        self, queue: str, no_ack: bool, callback: Callback, consumer_tag: str, **_: Any
    ) -> None:
        if queue in self._topics:
            name = (self, consumer_tag)
            self._cancellers[consumer_tag] = partial(self._subscriber.forget, name)
            self._subscriber.listen(name, self._topics[queue], partial(self._deliver_broadcast, callback))
            return
        reader = (not no_ack and self.readers.get(getattr(callback, "__self__", None))) or self._feed(
            bool(no_ack)
        )
        reader.add(queue, callback)
        self._declarations.start_consuming(queue)

        def cancel() -> None:
            reader.remove(queue)
            self._declarations.stop_consuming(queue)

        self._cancellers[consumer_tag] = cancel

    def basic_cancel(self, consumer_tag: str) -> None:
        cancel = self._cancellers.pop(consumer_tag, None)
        if cancel is not None and self._pid == os.getpid():
            cancel()

    @as_kombu_errors
    def basic_get(self, queue: str, no_ack: bool = False, **_: Any) -> Message | None:
        while True:
            haul, message = take_one(self, Sources(self.server.keys, [queue]), no_ack)
            if message is not None or not haul.fetched:
                return message

    @as_kombu_errors
    def basic_ack(self, delivery_tag: str, multiple: bool = False) -> None:
        if self._unacked is not None:
            self._unacked.ack(delivery_tag)
            self._on_room()

    @as_kombu_errors
    def basic_reject(self, delivery_tag: str, requeue: bool = False) -> None:
        if self._unacked is None:
            return
        if requeue:
            self._unacked.requeue([delivery_tag], to_back=True)
        else:
            self._unacked.bury(
                delivery_tag, Death(Reason.REJECTED, "Its consumer rejected it.", notify=False)
            )
        self._on_room()

    @as_kombu_errors
    def basic_recover(self, requeue: bool = False) -> None:
        if self._unacked is not None:
            self._unacked.requeue(list(self._unacked.messages), to_back=False)

    def drain_events(self, timeout: float | None = None, **_: Any) -> None:
        self.connection.drain_events(self.connection, timeout)

    def message_to_python(self, message: Message) -> Message:
        return message

    @as_kombu_errors
    def close(self) -> None:
        if self.closed:
            return
        for consumer_tag in list(self._cancellers):
            self.basic_cancel(consumer_tag)
        super().close()
        # A forked child closes what it inherited, and must leave its parent's leases alone.
        if self._pid != os.getpid():
            return
        for feed in self._feeds.values():
            feed.close()
        if "client" in self.__dict__:
            close_client(self.client)
        unacked, self._unacked = self._unacked, None
        if unacked is not None:
            unacked.close()

    def _feed(self, no_ack: bool) -> Feed:
        if no_ack not in self._feeds:
            self._feeds[no_ack] = Feed(self, no_ack)
        return self._feeds[no_ack]

    def _on_room(self) -> None:
        if feed := self._feeds.get(False):
            feed.look_again()

    def _deliver_broadcast(self, callback: Callback, raw: bytes) -> None:
        try:
            message = Message(raw, self)
        except Exception as error:
            logger.warning("Dropped an unreadable broadcast: %r", error)
        else:
            callback(message)
