"""Queues and workers."""

from dataclasses import replace
from typing import Annotated

from fastapi import APIRouter, Query

from beatqueue.admin.desk import By, TheDesk
from beatqueue.admin.paths import Name
from beatqueue.broker.counts import MINUTES_KEPT
from beatqueue.client import wire
from beatqueue.masking import masked_text

router = APIRouter(tags=["Queues"])
Minutes = Annotated[int, Query(ge=1, le=MINUTES_KEPT)]


@router.get("/queues")
def list_queues(desk: TheDesk) -> wire.Depths:
    return wire.Depths(queues=desk.queues.depths())


@router.post("/queues/{name:path}/purge")
def purge_queue(desk: TheDesk, by: By, name: Name) -> wire.Changed:
    """Delete its ready and delayed tasks. What workers hold, and dead letters, stay."""
    count = desk.queues.purge(name)
    desk.record(by, "purge queue", name, f"{count:,} deleted")
    return wire.Changed(changed=count)


@router.put("/queues/{name:path}/limit")
def limit_queue(desk: TheDesk, by: By, name: Name, body: wire.QueueLimit) -> wire.OneDepth:
    """Replace its limit, which holds across all workers."""
    desk.queues.limit(name, concurrency=body.concurrency, rate=body.rate)
    desk.record(by, "limit queue", name, body.model_dump_json())
    return get_queue(desk, name)


@router.get("/queues/{name:path}")
def get_queue(desk: TheDesk, name: Name) -> wire.OneDepth:
    return wire.OneDepth(queue=desk.queues.depth(name))


@router.put("/queues/{name:path}")
def switch_queue(desk: TheDesk, by: By, name: Name, body: wire.Pause) -> wire.OneDepth:
    """Workers fetch no more from a paused queue, but finish what they hold."""
    (desk.queues.pause if body.paused else desk.queues.resume)(name)
    desk.record(by, "pause queue" if body.paused else "resume queue", name)
    return get_queue(desk, name)


@router.get("/throughput")
def get_throughput(desk: TheDesk, minutes: Minutes = 60) -> wire.Throughputs:
    return wire.Throughputs(queues=desk.queues.throughput(minutes))


@router.get("/ages")
def get_ages(desk: TheDesk, minutes: Minutes = 60) -> wire.Ages:
    """By minute: the longest that each queue's oldest task was seen to wait."""
    return wire.Ages(minutes=desk.queues.ages(minutes))


@router.get("/workers")
def list_workers(desk: TheDesk) -> wire.Workers:
    """Stock workers leave no trace on the server, so they are not among them."""
    return wire.Workers(workers=desk.queues.workers())


@router.post("/rollback")
def roll_back(desk: TheDesk, by: By, body: wire.RollbackOptions) -> wire.RolledBack:
    """Return delayed and orphaned tasks to stock Celery's lists. It may wait one lease."""
    done = desk.queues.rollback(dry_run=body.dry_run)
    if not done.dry_run:
        desk.record(by, "rollback", "all queues", f"{done.delayed:,} delayed, {done.orphaned:,} orphaned")
    done = replace(done, unannounced=tuple(map(masked_text, done.unannounced)))
    return wire.RolledBack(rollback=done, complete=done.complete)
