"""Finding a task's messages by its id. Nothing here writes."""

import json
from collections.abc import Collection, Iterator
from contextlib import suppress

import msgspec

from beatqueue.broker.census import queues_of_stock_entry
from beatqueue.broker.delays import Delayed, find_delayed
from beatqueue.broker.envelope import Summary, summarize
from beatqueue.broker.keys import NOTICES, Lane
from beatqueue.broker.leases import lane_of
from beatqueue.broker.paging import read_matching, run_paged
from beatqueue.broker.server import Server


def search_ready(server: Server, lane: Lane, task_id: str) -> list[Summary]:
    found = _search(server.shard_of(lane), server.keys.ready(lane), task_id, is_list=True)
    return [summary for _, message in found if (summary := summarize(message)).task_id == task_id]


def search_held(server: Server, holder: str, task_id: str) -> dict[str, Summary]:
    """By token."""
    found = {
        token.decode(): summarize(message)
        for shard in server.shards
        for token, message in _search(shard, server.keys.held(holder), task_id)
    }
    return {
        token: summary
        for token, summary in found.items()
        if summary.task_id == task_id and lane_of(token).suffix != NOTICES
    }


def search_held_by_stock(server: Server, task_id: str) -> list[tuple[str, Summary]]:
    """Each with its queue."""
    found = []
    for _, entry in _search(server, server.keys.stock_unacked, task_id):
        with suppress(ValueError):
            summary = summarize(bytes(msgspec.json.decode(entry, type=list[msgspec.Raw])[0]))
            if summary.task_id == task_id:
                found.append((", ".join(queues_of_stock_entry(server, entry)), summary))
    return found


def search_delayed(server: Server, lane: Lane, task_ids: Collection[str]) -> Iterator[Delayed]:
    # A second message with the same id is filed under "<id>\n<number>".
    pages = read_matching(server.shard_of(lane), "*\n*", "ZSCAN", server.keys.delayed(lane))
    repeats = {entry.decode() for page in pages for entry in page[::2]}
    for entry in {*task_ids, *(entry for entry in repeats if entry.rpartition("\n")[0] in task_ids)}:
        if delayed := find_delayed(server, lane, entry):
            yield delayed


def _search(server: Server, key: str, task_id: str, is_list: bool = False) -> list[tuple[bytes, bytes]]:
    spellings = {json.dumps(task_id, ensure_ascii=escaped)[1:] for escaped in (True, False)}
    found = run_paged(server, "search", key, {"is_list": is_list, "spellings": spellings})
    return list(dict.fromkeys((field, message) for field, message in found))
