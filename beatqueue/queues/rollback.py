"""Leaving the server as stock workers expect to find it."""

from collections.abc import Collection, Sequence
from types import SimpleNamespace
from typing import Any

from kombu.serialization import prepare_accept_content

from beatqueue.broker import census, dead_letters, delays, interventions, limits
from beatqueue.broker.errors import ConfigurationError
from beatqueue.broker.keys import NOTICES, Lane
from beatqueue.broker.leases import Leases, lane_of
from beatqueue.broker.paging import read_list
from beatqueue.broker.reaping import reap
from beatqueue.broker.rewriting import LONG_AGO, Draft, with_fields
from beatqueue.broker.roll_call import call_roll
from beatqueue.broker.server import Server
from beatqueue.queues.records import Progress, Rollback
from beatqueue.transport.message import Message
from beatqueue.worker.notices import announce_death
from beatqueue.worker.revokes import Revokes


def roll_back(app: Any, server: Server, queues: Sequence[str], dry_run: bool, progress: Progress) -> Rollback:
    if len(server.shards) > 1:
        raise ConfigurationError(
            "Stock Celery cannot use a cluster, so there is nothing to roll back to. "
            "Point the producers at another broker, and let beatqueue workers drain this one."
        )
    roll = call_roll(server, lambda waited, most: progress(int(10 * waited), int(10 * most)))
    # A live worker would only park again what it is given.
    served = {queue for profile in roll.live.values() for queue in profile.queues}
    idle = set(queues) - served

    orphaned = interrupted = 0
    for holder in roll.gone:
        leases = Leases(server, holder, if_expired=True)
        tasks = {token for token in leases.tokens() if lane_of(token).suffix != NOTICES}
        idle |= {lane_of(token).queue for token in leases.tokens()} - served
        orphaned, interrupted = orphaned + len(tasks), interrupted + len(tasks & leases.marks().keys())
        if not dry_run:
            reap(leases)

    announced, unannounced = _announce_deaths(app, server, idle, dry_run)
    waiting = [lane for lane in delays.waiting_lanes(server) if lane.queue not in served]
    delayed = sum(delays.count_delayed(server, lane) for lane in waiting)
    if not dry_run:
        delayed = _hand_over(server, waiting, delayed, progress)
    return Rollback(
        dry_run=dry_run,
        delayed=delayed,
        orphaned=orphaned,
        interrupted=interrupted,
        revoked=_expire_revoked(server, idle, dry_run),
        announced=announced,
        unannounced=unannounced,
        dead_letters=sum(dead_letters.count_letters(server, box) for box in dead_letters.boxes(server)),
        paused_queues=tuple(sorted(census.paused_queues(server))),
        limited_queues=tuple(sorted(limits.read_queue_limits(server))),
        live_workers=tuple(sorted(profile.name for profile in roll.live.values())),
        live_schedulers=roll.schedulers,
        skipped_queues=tuple(sorted(served)),
    )


def _hand_over(server: Server, lanes: Sequence[Lane], total: int, progress: Progress) -> int:
    moved = 0
    for lane in lanes:
        # Bounded, in case a worker starts meanwhile and parks them again.
        most = moved + delays.count_delayed(server, lane)
        while moved < most and (batch := delays.promote(server, lane, due_or_not=True)):
            moved += batch
            progress(moved, max(moved, total))
    return moved


def _announce_deaths(
    app: Any, server: Server, queues: Collection[str], dry_run: bool
) -> tuple[int, tuple[str, ...]]:
    """Do with the waiting notices what a beatqueue worker would have done."""
    measures = census.measure(server, (Lane(queue, NOTICES) for queue in sorted(queues)))
    waiting = {lane: total for lane, measure in measures if (total := measure.ready + measure.delayed)}
    if dry_run or not waiting:
        return sum(waiting.values()), ()
    app.loader.import_default_modules()
    consumer, announced = SimpleNamespace(app=app, event_dispatcher=None), 0
    problems = []
    for lane in waiting:
        while delays.promote(server, lane, due_or_not=True):
            pass
        key = server.keys.ready(lane)
        for _, notice in reversed(list(read_list(server, key))):
            try:
                _announce(consumer, notice)
            except Exception as error:
                problems.append(f"{type(error).__name__}: {error}")
            else:
                server.call("LREM", key, -1, notice)
                announced += 1
    return announced, tuple(problems)


def _announce(consumer: Any, notice: bytes) -> None:
    try:
        message = Message(notice, None)
    except Exception:
        return  # Nobody can be waiting for what cannot be read.
    message.accept = prepare_accept_content(consumer.app.conf.accept_content)
    announce_death(consumer, message)


def _expire_revoked(server: Server, queues: Collection[str], dry_run: bool) -> int:
    if not (latest := server.call("HGET", server.keys.control, "revoked")):
        return 0
    revokes = Revokes(server)
    revokes.catch_up(int(float(latest)))

    def would_run_though_revoked(message: bytes) -> bool:
        draft = Draft.of(message)
        fields = draft.fields if draft else {}
        if not draft or not isinstance(fields.get("id"), str) or fields.get("expires") == LONG_AGO:
            return False
        return revokes.apply(fields, draft.properties, draft.stamp)

    lanes = [lane for queue in queues for lane in server.keys.lanes(queue)]
    expired = sum(would_run_though_revoked(item.message) for item in delays.read_delayed(server, lanes))
    for lane in lanes:
        for index, message in read_list(server, server.keys.ready(lane)):
            if would_run_though_revoked(message):
                replacement = with_fields(message, eta=None, expires=LONG_AGO)
                expired += dry_run or interventions.swap(server, lane, index, message, replacement)
    return expired
