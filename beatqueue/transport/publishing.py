"""From kombu's message to the bytes that the broker takes, and where they go."""

import time
from binascii import b2a_base64
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import msgspec
from kombu.utils import json

from beatqueue.broker import bindings, locks, sending
from beatqueue.broker.envelope import eta_of, new_delivery_tag, priority_of
from beatqueue.broker.errors import BrokerError, Duplicate, MessageTooLarge
from beatqueue.broker.keys import Lane
from beatqueue.broker.pushing import push
from beatqueue.broker.sending import Outgoing
from beatqueue.transport.control import MAILBOX_SUFFIX, store_if_revoke
from beatqueue.transport.declarations import Declarations
from beatqueue.transport.errors import as_kombu_errors

if TYPE_CHECKING:
    from beatqueue.transport.channel import Channel

_encode = json.JSONEncoder(separators=(",", ":")).encode
_encode_plain = msgspec.json.Encoder().encode


def encode_message(message: dict[str, Any], base64: bool = True, plain: bool = False) -> bytes:
    """`message` is as `Channel.prepare_message` made it. With `plain`, it holds only JSON's own types."""
    message["properties"]["body_encoding"] = "base64" if base64 else "utf-8"
    if not base64:
        return str(_encode(message)).encode()
    # The body is spliced in, which spares the encoder a pass over the bulk of the message.
    rest = message.copy()
    body = rest.pop("body")
    encoded = b2a_base64(body.encode() if isinstance(body, str) else body, newline=False)
    return b'{"body":"%b",%b' % (encoded, (_encode_plain(rest) if plain else _encode(rest).encode())[1:])


def is_about_the_message(error: BaseException) -> bool:
    """Whether a failed send was refused for what it is, such as too large, so that others may pass."""
    return type(error.__context__) in (BrokerError, MessageTooLarge)


class Publisher:
    # A worker replaces this, so that what it must send to finish a task gets into a full server.
    may_overfill: ClassVar[Callable[[], bool]] = staticmethod(lambda: False)

    def __init__(self, channel: Channel, declarations: Declarations) -> None:
        self._channel = channel
        self.server = channel.server
        self._declarations = declarations

    @as_kombu_errors
    def address(
        self, message: dict[str, Any], exchange: str, routing_key: str, plain: bool = False
    ) -> list[Outgoing]:
        """Encode a message, and work out where its copies go."""
        properties, headers, keys = message["properties"], message["headers"], self.server.keys
        properties["delivery_tag"] = new_delivery_tag()
        properties["delivery_info"].update(exchange=exchange, routing_key=routing_key)
        raw = encode_message(message, self._channel.body_encoding == "base64", plain)
        sending.check_size(raw)
        if exchange and self._channel.typeof(exchange).type == "fanout":
            if exchange.endswith(MAILBOX_SUFFIX):
                store_if_revoke(self.server, message)
            return [Outgoing(keys.topic(exchange, routing_key), raw)]

        delay, task_id, lock = 0.0, str(headers.get("id", "")), locks.lock_of(headers)
        if headers.get("eta") and self.server.options.server_side_delays and (eta := eta_of(headers)):
            # Relative, so that it does not matter whether the server's clock agrees with ours.
            delay = eta.timestamp() - time.time()
        priority = priority_of(properties)
        outgoing = []
        for queue in self._route(exchange, routing_key, headers) if exchange else (routing_key,):
            self._declarations.sent_to(queue)
            outgoing.append(Outgoing(keys.lane(queue, priority), raw, delay, task_id, lock=lock))
        return outgoing

    @as_kombu_errors
    def send(self, outgoing: Sequence[Outgoing]) -> None:
        """Send the copies of one message. Raises `Duplicate` if another task stands for it."""
        lane, message, delay_seconds, _, slot, lock = outgoing[0]
        if len(outgoing) == 1 and isinstance(lane, Lane) and delay_seconds <= 0 and not (slot or lock):
            push(self.server, lane, message, Publisher.may_overfill())
            return
        for holder in self.send_many(outgoing).values():
            raise Duplicate(holder)

    @as_kombu_errors
    def send_many(self, outgoing: Sequence[Outgoing], may_overfill: bool = True) -> dict[str, str]:
        """Return the id of each task that was not queued, with that of the task that stands for it."""
        # Control commands are not stored, and are how people get a full server out of trouble.
        when_full = isinstance(outgoing[0].destination, str) and len(outgoing) == 1
        return sending.send(self.server, outgoing, when_full or (may_overfill and Publisher.may_overfill()))

    def _route(self, exchange: str, routing_key: str, headers: dict[str, Any]) -> set[str]:
        if queues := bindings.route(self._declarations.table(exchange), routing_key):
            return queues
        if self._channel.deadletter_queue:
            return {self._channel.deadletter_queue}
        if "task" in headers:
            raise BrokerError(
                f"No queue is bound to exchange {exchange!r} with routing key {routing_key!r}, so "
                f"{headers['task']!r} was not sent. Pass queue=, or start a worker that declares the binding."
            )
        return queues
