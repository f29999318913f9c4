"""What `sending.send` does for one plain message, with far less for the server to read."""

import time

from beatqueue.broker.keys import Lane
from beatqueue.broker.link import Link
from beatqueue.broker.script import load_script
from beatqueue.broker.sending import partitioned
from beatqueue.broker.server import Server


def push(server: Server, lane: Lane, message: bytes, when_full: bool) -> None:
    if len(server.shards) > 1:
        server = server.shard_of(lane := partitioned(server, lane, message))
    keys = server.keys
    names = keys.senders, keys.ready(lane), keys.wake(lane.queue)
    script = load_script("push", when_full)
    number, is_first = 0, b"0"

    def attempt(link: Link) -> None:
        nonlocal number, is_first
        if not number:
            is_first = b"0" if link.last_send else b"1"
            number = link.last_send = max(link.last_send + 1, time.time_ns() // 1000)
        link.evaluate(script, names, number, link.sender.encode(), message, is_first)
        if server.replicas:
            server.replicas.require(link)

    server.borrow(attempt)
