"""What `sending.send` does for one plain message, with far less for the server to read."""

import time
from collections.abc import Callable
from functools import lru_cache

from beatqueue.broker.errors import BrokerError, Unavailable
from beatqueue.broker.keys import Keys, Lane
from beatqueue.broker.link import Link, Word
from beatqueue.broker.script import load_script
from beatqueue.broker.sending import partitioned
from beatqueue.broker.server import Server


def push(
    server: Server, lane: Lane, message: bytes, when_full: bool, meanwhile: Callable[[], None] | None = None
) -> None:
    """`meanwhile` is called at least once, and if possible while the server works."""
    if len(server.shards) > 1:
        if meanwhile:
            meanwhile()
            meanwhile = None
        server = server.shard_of(lane := partitioned(server, lane, message))
    script, names = load_script("push", when_full), _key_names(server.keys, lane)
    number, is_first = 0, b"0"

    def attempt(link: Link) -> None:
        nonlocal number, is_first
        if not number:
            is_first = b"0" if link.last_send else b"1"
            number = link.last_send = max(link.last_send + 1, time.time_ns() // 1000)
        arguments = number, link.sender, message, is_first
        if not (meanwhile and _overlap(link, meanwhile, "EVALSHA", script.sha, 3, *names, *arguments)):
            link.call_script(script, names, *arguments)
        if server.replicas:
            server.replicas.require(link)

    server.borrow(attempt)


@lru_cache(maxsize=1024)
def _key_names(keys: Keys, lane: Lane) -> tuple[str, str, str]:
    return keys.senders, keys.ready(lane), keys.wake(lane.queue)


def _overlap(link: Link, meanwhile: Callable[[], None], *command: Word) -> bool:
    """False if the server refused, perhaps only because it does not have the script yet."""
    link.send(*command)
    try:
        meanwhile()
    except BaseException:
        # Its reply is unread.
        link.close()
        raise
    try:
        link.reply()
    except Unavailable:
        raise
    except BrokerError:
        return False
    return True
