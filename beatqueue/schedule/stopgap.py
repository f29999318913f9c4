"""Sending the code's schedules while the database is away.

Every replica sends every slot, and the broker takes each once. The runs go on the report stream, from which
the database learns of them when it is back.
"""

import heapq
import logging
import re
from functools import cache, partial
from typing import NamedTuple

from beatqueue.broker import locks
from beatqueue.broker.run_reports import RunReports
from beatqueue.broker.server import Server
from beatqueue.broker.slots import read_records
from beatqueue.schedule.clock import SECOND
from beatqueue.schedule.declarations import Declarations
from beatqueue.schedule.jobs import Job, decode_trigger
from beatqueue.schedule.names import lock_name, name_at_broker
from beatqueue.schedule.pauses import last_known_pauses, pauses_changed_at
from beatqueue.schedule.presence import Presence
from beatqueue.schedule.reports import Report, RunState, encode_report
from beatqueue.schedule.sender import Sender
from beatqueue.schedule.slots import MERELY_LATE, plan
from beatqueue.schedule.stop_signals import stop_deferred
from beatqueue.schedule.store.claims import Claim
from beatqueue.schedule.store.outcomes import GIVE_UP_AFTER, Outcomes
from beatqueue.schedule.triggers import Asked, Timetable, Trigger

logger = logging.getLogger(__name__)

BATCH_SIZE = 1000
LOOK_AGAIN_AFTER = SECOND // 2


class _Coming(NamedTuple):
    look_at: int
    key: int
    slot: int


class Stopgap:
    """Schedules start at `since`. One that has run before goes back to when the database was last used."""

    def __init__(
        self,
        server: Server,
        namespace: str,
        sender: Sender,
        presence: Presence,
        code: Declarations,
        since: int,
    ) -> None:
        self.code = code
        self._server = server
        self._namespace = namespace
        self._sender = sender
        self._presence = presence
        self._since = since
        self._stream = RunReports(server, namespace)
        self._left_to_others: set[int] = set()
        # A slot from before the pauses last changed may have fallen in one.
        start = min(since, max(presence.last_had_database() or since, pauses_changed_at(server, namespace)))
        # A schedule that is asked needs its last run, which only the database has.
        self._coming = [
            _Coming(slot := job.trigger.after(start), key, slot)
            for key, job in code.jobs.items()
            if not isinstance(job.trigger, Asked)
        ]
        heapq.heapify(self._coming)

    def send_due(self, now: int) -> int | None:
        """Return when there is next something to do."""
        due: list[_Coming] = []
        while self._coming and self._coming[0].look_at <= now and len(due) < BATCH_SIZE:
            due.append(heapq.heappop(self._coming))
        try:
            if due:
                with stop_deferred():
                    due = self._send(due, now)
        finally:
            for entry in due:
                heapq.heappush(self._coming, entry)
        return self._coming[0].look_at if self._coming else None

    def _send(self, due: list[_Coming], now: int) -> list[_Coming]:
        overrides = last_known_pauses(self._server, self._namespace)
        records = read_records(self._server, [name_at_broker(self._namespace, entry.key) for entry in due])
        other_code = cache(partial(self._presence.of_other_code, self.code, now))
        claims, coming = [], []
        for (_, key, first), record in zip(due, records, strict=True):
            job = self.code.jobs[key]
            assert not isinstance(job.trigger, Asked)
            taken = max(map(int, re.findall(rb"\d+", record or b"0")))
            is_ours = _has_slot(job.trigger, taken)
            if first <= (done := taken if is_ours else max(taken, self._since)):
                first = job.trigger.after(done)
            send: tuple[int, ...] = ()
            if not overrides.get(key, job.traits.enabled):
                first = job.trigger.after(now)
            elif first <= now and (
                is_ours or not self._is_left_to_others(key, taken, other_code() if taken else [])
            ):
                send, first = self._choose(key, job, job.trigger, first, now)
            coming.append(_Coming(first if first > now else now + LOOK_AGAIN_AFTER, key, first))
            # A claim that waits in the database must still be accepted when that is back.
            claims += [Claim(key, at, at - GIVE_UP_AFTER, now, job) for at in send]
        results = Outcomes(awaited=True)
        self._sender.deliver(claims, now, results, lambda: self._server.call("PING"))
        # Each is told of as sent first, which is what makes the database take a run that it never claimed.
        told = [*results.sent, *(claim for claim, _ in (*results.failed, *results.skipped))]
        sent = [Report(c.key, c.slot, RunState.SENT, now, awaited=results.awaits(c)) for c in told]
        if sent:
            self._stream.add([encode_report(report) for report in (*sent, *results.endings(now))])
        return coming

    def _choose(
        self, key: int, job: Job, trigger: Timetable, first: int, now: int
    ) -> tuple[tuple[int, ...], int]:
        """The slots to send now, and the first that is left."""
        traits = job.traits
        send, _, next_slot = plan(trigger, first, now, job.catch_up, traits.backlog)
        if (
            traits.overlap
            or traits.backlog == 1
            or not send
            or (len(send) == 1 and now - first <= MERELY_LATE)
        ):
            return send, next_slot
        # Sent together, all but the first would be skipped.
        if locks.is_recorded(self._server, lock_name(self._namespace, key)):
            return (), send[0]
        return send[:1], trigger.after(send[0])

    def _is_left_to_others(self, key: int, taken: int, other_code: list[dict[int, str] | None]) -> bool:
        """While the code that sent the last slot lives, it goes on, or both would send their own."""
        if not any(_may_have_sent(triggers, key, taken) for triggers in other_code):
            return False
        if key not in self._left_to_others:
            self._left_to_others.add(key)
            logger.info(
                "Schedule %r waits: a replica with other code may be sending it.", self.code.jobs[key].id
            )
        return True


def _may_have_sent(triggers: dict[int, str] | None, key: int, slot: int) -> bool:
    try:
        return triggers is None or (key in triggers and _has_slot(decode_trigger(triggers[key]), slot))
    except ValueError, LookupError:
        return True  # a newer release's


def _has_slot(trigger: Trigger, instant: int) -> bool:
    return instant > 0 and not isinstance(trigger, Asked) and trigger.after(instant - 1) == instant
