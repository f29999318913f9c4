"""Sending the code's schedules while the database is away.

Every replica sends every slot, and the broker takes each once. The runs go on the report stream, from which
the database learns of them when it is back.
"""

import heapq
import re

from beatqueue.broker.run_reports import RunReports
from beatqueue.broker.server import Server
from beatqueue.broker.slots import read_records
from beatqueue.schedule.declarations import Declarations
from beatqueue.schedule.jobs import Job
from beatqueue.schedule.names import name_at_broker
from beatqueue.schedule.pauses import last_known_pauses
from beatqueue.schedule.reports import Report, RunState, encode_report
from beatqueue.schedule.sender import Sender
from beatqueue.schedule.slots import plan
from beatqueue.schedule.stop_signals import stop_deferred
from beatqueue.schedule.store.claims import Claim
from beatqueue.schedule.store.outcomes import GIVE_UP_AFTER, Outcomes
from beatqueue.schedule.triggers import Asked

BATCH_SIZE = 1000


class Stopgap:
    def __init__(
        self, server: Server, namespace: str, sender: Sender, code: Declarations, since: int
    ) -> None:
        self.code = code
        self._server = server
        self._namespace = namespace
        self._sender = sender
        self._stream = RunReports(server, namespace)
        # A schedule that is asked needs its last run, which only the database has.
        self._coming = [
            (job.trigger.after(since), key)
            for key, job in code.jobs.items()
            if not isinstance(job.trigger, Asked)
        ]
        heapq.heapify(self._coming)

    def send_due(self, now: int) -> int | None:
        """Return the next slot."""
        due: list[tuple[int, int]] = []
        while self._coming and self._coming[0][0] <= now and len(due) < BATCH_SIZE:
            due.append(heapq.heappop(self._coming))
        try:
            if due:
                with stop_deferred():
                    due = self._send(due, now)
        finally:
            for entry in due:
                heapq.heappush(self._coming, entry)
        return self._coming[0][0] if self._coming else None

    def _send(self, due: list[tuple[int, int]], now: int) -> list[tuple[int, int]]:
        overrides = last_known_pauses(self._server, self._namespace)
        names = (name_at_broker(self._namespace, key) for _, key in due)
        records = read_records(self._server, list(names))
        claims, coming = [], []
        for (first, key), record in zip(due, records, strict=True):
            job = self.code.jobs[key]
            assert not isinstance(job.trigger, Asked)
            decided = plan(job.trigger, first, now, job.catch_up)
            coming.append((decided.next_slot, key))
            taken = max(map(int, re.findall(rb"\d+", record or b"0")))
            if overrides.get(key, job.traits.enabled) and _is_in_force(job, taken):
                # A claim that waits in the database must still be accepted when that is back.
                claims += [Claim(key, at, at - GIVE_UP_AFTER, now, job) for at in decided.send if at > taken]
        results = Outcomes(awaited=True)
        self._sender.deliver(claims, now, results, lambda: self._server.call("PING"))
        # Each is told of as sent first, which is what makes the database take a run that it never claimed.
        told = [*results.sent, *(claim for claim, _ in (*results.failed, *results.skipped))]
        sent = [Report(c.key, c.slot, RunState.SENT, now, awaited=results.awaits(c)) for c in told]
        if sent:
            self._stream.add([encode_report(report) for report in (*sent, *results.endings(now))])
        return coming


def _is_in_force(job: Job, latest_taken: int) -> bool:
    """Not if the last slot was no slot of this trigger's, as other code may be sending its own."""
    return (
        not latest_taken
        or isinstance(job.trigger, Asked)
        or job.trigger.after(latest_taken - 1) == latest_taken
    )
