"""The one way that a message enters the broker."""

import time
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from beatqueue.broker.errors import MessageTooLarge
from beatqueue.broker.keys import Lane
from beatqueue.broker.limits import LIMITS_HEADER
from beatqueue.broker.link import Link
from beatqueue.broker.locks import Lock
from beatqueue.broker.partitions import next_partition
from beatqueue.broker.script import load_script
from beatqueue.broker.server import Server, microseconds, pairs
from beatqueue.broker.slots import Slot

MAX_MESSAGE_BYTES = 128 * 1024 * 1024
MAX_MESSAGES_PER_RUN = 1000
_LIMITED = LIMITS_HEADER.encode()


class Outgoing(NamedTuple):
    """A message for a lane, or for the subscribers of a topic."""

    destination: Lane | str
    message: bytes
    delay_seconds: float = 0
    task_id: str = ""
    slot: Slot | None = None
    lock: Lock | None = None


def check_size(message: bytes) -> None:
    if len(message) > MAX_MESSAGE_BYTES:
        raise MessageTooLarge(
            f"The message is {len(message) / 2**20:.0f} MiB once encoded, and the limit is "
            f"{MAX_MESSAGE_BYTES // 2**20} MiB. Store the data elsewhere, and send a reference to it."
        )


def send(server: Server, outgoing: Sequence[Outgoing], when_full: bool = False) -> dict[str, str]:
    """Deliver all of `outgoing` in one step, and only once however often that step is retried.

    On Cluster there is a step for each shard, so an error may leave some of them done.

    Return the id of each task that a lock kept out, with the id of the task that stands for it.
    Neighbours with the very same slot or lock object are copies of one message, and share its fate.
    """
    if len(server.shards) == 1:
        return _send_to_shard(server, outgoing, when_full)
    refused: dict[str, str] = {}
    for shard, some in _by_shard(server, outgoing).items():
        refused |= _send_to_shard(shard, some, when_full)
    return refused


def partitioned(server: Server, lane: Lane, message: bytes) -> Lane:
    """Limits are kept by shard, so a task that has any stays in the first partition."""
    partition = next_partition(server, lane.queue)
    return lane._replace(partition=partition) if partition and _LIMITED not in message else lane


def _by_shard(server: Server, outgoing: Sequence[Outgoing]) -> dict[Server, list[Outgoing]]:
    groups = defaultdict(list)
    for item in outgoing:
        if not isinstance(lane := item.destination, Lane):
            groups[server.shards[0]].append(item)
            continue
        # The shard that remembers a slot or a lock must be the same each time.
        if server.options.partitions and item.slot is None and item.lock is None:
            item = item._replace(destination=(lane := partitioned(server, lane, item.message)))
        groups[server.shard_of(lane)].append(item)
    return groups


def _send_to_shard(server: Server, outgoing: Sequence[Outgoing], when_full: bool) -> dict[str, str]:
    lanes: dict[Lane, int] = {}
    runs: list[dict[str, Any]] = []
    messages = []
    open_lane = last_slot = last_lock = None
    for destination, message, delay_seconds, task_id, slot, lock in outgoing:
        messages.append(message)
        plain = delay_seconds <= 0 and slot is None and lock is None
        if plain and destination == open_lane and runs[-1]["count"] < MAX_MESSAGES_PER_RUN:
            runs[-1]["count"] += 1
            continue
        if isinstance(destination, Lane):
            run: dict[str, Any] = {"lane": lanes.setdefault(destination, len(lanes) + 1), "count": 1}
            open_lane = destination if plain else None
        else:
            run, open_lane, lock = {"topic": destination, "count": 1}, None, None
        runs.append(run)
        if not plain:
            run |= {"id": task_id, "name": str(destination)}
            if lock is not None and lock.lasts == "debounce":
                delay_seconds = max(delay_seconds, lock.seconds)
            if delay_seconds > 0:
                run["delay"] = microseconds(delay_seconds)
            if (slot is not None and slot is last_slot) or (lock is not None and lock is last_lock):
                run["copy"] = True
                continue
            if slot is not None:
                run["slot"] = slot
            if lock is not None:
                messages[-1], run["lock"] = lock.attach(message, task_id)
        last_slot, last_lock = slot, lock

    keys = server.keys
    names = [keys.senders, keys.promoters, keys.due, keys.slots, keys.locks, keys.lock_reviews]
    for lane in lanes:
        names += keys.for_lane(lane)
    script = load_script("send", when_full)
    request: dict[str, Any] = {"runs": runs}

    def attempt(link: Link) -> Any:
        if "number" not in request:
            request["first"] = not link.last_send
            request["sender"] = link.sender
            request["number"] = link.last_send = max(link.last_send + 1, time.time_ns() // 1000)
        reply = link.evaluate(script, names, request, *messages)
        if server.replicas and lanes:
            server.replicas.require(link)
        return reply

    refused = server.borrow(attempt)
    return {task_id.decode(): owner.decode() for task_id, owner in pairs(refused)} if refused else {}
