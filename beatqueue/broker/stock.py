"""What stock workers fetched and never acknowledged."""

import logging
import time
from collections.abc import Callable

import msgspec

from beatqueue.broker.bindings import read_bindings, route
from beatqueue.broker.envelope import summarize
from beatqueue.broker.server import SCAN_PAGE, Server

logger = logging.getLogger(__name__)


def count_unacked(server: Server) -> int:
    return int(server.call("HLEN", server.keys.stock_unacked))


def restore_unacked(server: Server, keep_going: Callable[[], bool] = lambda: True) -> int:
    """Put back what has been out for longer than `visibility_timeout`, as a stock worker would.

    Younger messages may belong to a stock worker that is alive: nothing on the server tells.
    """
    restored = unroutable = 0
    # Stock scores these by its own clock, in seconds. Newest first, as each goes to the front.
    window = (time.time() - server.options.visibility_timeout, "-inf", "BYSCORE", "REV", "LIMIT")
    while keep_going():
        tags = server.call("ZRANGE", server.keys.stock_unacked_index, *window, unroutable, SCAN_PAGE // 5)
        if not tags:
            break
        for tag in tags:
            outcome = _restore(server, tag.decode())
            restored += outcome or 0
            unroutable += outcome is None
    if restored:
        logger.warning("Put back %d messages that stock workers left unacknowledged.", restored)
    return restored


def _restore(server: Server, tag: str) -> int | None:
    """None if the message has nowhere to go, in which case it stays."""
    keys = server.keys
    names, message = [keys.stock_unacked, keys.stock_unacked_index], b""
    if (stored := server.call("HGET", keys.stock_unacked, tag)) is not None:
        try:
            raw, exchange, routing_key = msgspec.json.decode(stored, type=tuple[msgspec.Raw, str | None, str])
        except ValueError:
            return None
        queues = route(read_bindings(server, exchange), routing_key) if exchange else {routing_key}
        if not queues:
            return None
        message = b'{"beatqueue":{"redelivered":true},' + bytes(raw)[1:]
        priority = summarize(message).priority
        names += [key for queue in queues for key in keys.for_lane(keys.lane(queue, priority))]
    return int(server.run("restore", names, {"tag": tag}, message))
