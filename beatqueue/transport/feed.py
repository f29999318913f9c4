"""Messages for consumers other than a worker's tasks: control replies, `rpc://` results, plain kombu."""

import logging
import math
import os
import socket
from collections.abc import Callable
from contextlib import closing, suppress
from typing import TYPE_CHECKING

from msgspec.structs import replace

from beatqueue.broker.dead_letters import Death, Reason, bury
from beatqueue.broker.envelope import Summary, summarize
from beatqueue.broker.errors import Unavailable
from beatqueue.broker.fetching import Fetched, Haul, Holder, Sources, pop
from beatqueue.broker.housekeeping import housekeeping_thread
from beatqueue.broker.leases import Leases, Move, Profile, mark_until, serial_of
from beatqueue.broker.server import Server
from beatqueue.transport.lookout import POLL_SECONDS, Lookout
from beatqueue.transport.message import Message

if TYPE_CHECKING:
    from beatqueue.transport.channel import Channel

logger = logging.getLogger(__name__)


class Unacked:
    """The leases of one channel. A thread renews them, and closing the channel puts them back."""

    def __init__(self, server: Server) -> None:
        options = server.options
        name = f"{os.getpid()}@{socket.gethostname()}"
        self.holder = Holder(
            server, Profile(name, options.lease_seconds, options.max_deliveries, rerun_tasks=None)
        )
        self.messages: dict[str, Fetched] = {}
        self._stop_renewing = housekeeping_thread(server, self.holder.leases.holder, does_chores=False)

    def fetch(self, sources: Sources) -> Haul:
        haul = self.holder.fetch(sources, 1, mark_count=1, mark=mark_until(0))
        self.messages.update((item.token, item) for item in haul.fetched)
        return haul

    def ack(self, token: str) -> None:
        if self.messages.pop(token, None):
            self.holder.leases.ack([token])
            self.holder.tokens.discard(token)

    def requeue(self, tokens: list[str], to_back: bool) -> None:
        items = [self.messages.pop(token) for token in sorted(self.messages.keys() & tokens, key=serial_of)]
        moves = [Move(item.token, replace(summarize(item.message).stamp, redelivered=True)) for item in items]
        self.holder.leases.requeue(moves, to_back)
        self.holder.tokens.difference_update(tokens)

    def bury(self, token: str, death: Death) -> None:
        if item := self.messages.pop(token, None):
            summary: Summary = summarize(item.message)
            bury(self.holder.leases, token, summary, self.holder.profile.name, death)
            self.holder.tokens.discard(token)

    def close(self) -> None:
        self._stop_renewing()
        server, name = self.holder.leases.server, self.holder.leases.holder
        # Closing must end, in a worker too. What is not put back now runs out by itself.
        hurried = Server(server.address, server.options, always_hurried=True)
        self.holder.leases = Leases(hurried, name)
        with closing(hurried), suppress(Unavailable):
            self.requeue(list(self.messages), to_back=False)
            self.holder.leases.discharge()


def take_one(channel: Channel, sources: Sources, no_ack: bool) -> tuple[Haul, Message | None]:
    haul = pop(channel.server, sources) if no_ack else channel.unacked.fetch(sources)
    for token, _, lane, raw in haul.fetched:
        try:
            return haul, Message(raw, channel, None if no_ack else token)
        except Exception as error:
            if no_ack:
                logger.warning("Dropped an unreadable message from %r: %r", lane.queue, error)
            else:
                channel.unacked.bury(
                    token, Death(Reason.INVALID, f"Unreadable message: {error}", notify=False)
                )
    return haul, None


class Feed:
    """One message at a time, since callers of `drain_events` count on that."""

    def __init__(self, channel: Channel, no_ack: bool) -> None:
        self.step_at = math.inf
        self._channel = channel
        self._no_ack = no_ack
        self._callbacks: dict[str, Callable[[Message], None]] = {}
        self._lookout = Lookout(channel.server, channel.poller, channel.queue_order_strategy, self.look_again)
        channel.poller.sources.append(self)

    def add(self, queue: str, callback: Callable[[Message], None]) -> None:
        self._callbacks[queue] = callback
        self._follow()

    def remove(self, queue: str) -> None:
        self._callbacks.pop(queue, None)
        self._follow()

    def look_again(self) -> None:
        self.step_at = self._lookout.fetch_at
        self._channel.poller.wake()

    def step(self, now: float) -> bool:
        self.step_at = now + POLL_SECONDS
        if not (self._no_ack or self._channel.qos.can_consume()):
            return False
        haul, message = take_one(self._channel, self._lookout.sources, self._no_ack)
        self._lookout.saw(haul, 1)
        self.step_at = self._lookout.fetch_at
        if message is None:
            self._lookout.block()
            return False
        self._callbacks[haul.fetched[0].lane.queue](message)
        return True

    def close(self) -> None:
        self._lookout.close()
        self._channel.poller.sources.remove(self)

    def _follow(self) -> None:
        self._lookout.follow(list(self._callbacks))
        self.look_again()
