"""What can still be told while the database is away: the code, what was read before, and what Valkey has."""

import time
from collections import OrderedDict, defaultdict
from collections.abc import Iterable
from contextlib import suppress
from threading import Lock
from typing import Any

from beatqueue.schedule.api.access import Access
from beatqueue.schedule.api.rows import Unstored, row_of
from beatqueue.schedule.errors import BrokerAway
from beatqueue.schedule.pauses import last_known_pauses
from beatqueue.schedule.reports import ENDED, FAILURES, RunState, changes_from, decode_reports
from beatqueue.schedule.store.definitions import listing_of

ROWS_REMEMBERED = 10_000
REPORTS_READ = 10_000
RUNS_PER_JOB = 50
REUSE_SECONDS = 1.0


class LastKnown:
    def __init__(self, access: Access) -> None:
        self._access = access
        self._lock = Lock()
        self._rows = OrderedDict[int, Any]()
        self._runs: dict[int, list[Unstored]] = {}
        self._overrides: dict[int, bool] | None = None
        self._refresh_at = 0.0

    def remember(self, rows: Iterable[Any]) -> None:
        with self._lock:
            for row in rows:
                self._rows[row.key] = row
                self._rows.move_to_end(row.key)
            while len(self._rows) > ROWS_REMEMBERED:
                self._rows.popitem(last=False)

    def forget(self, key: int) -> None:
        with self._lock:
            self._rows.pop(key, None)

    def keys(self, words: list[str]) -> list[int]:
        """In the order of a listing."""
        listings = {key: listing_of(job) for key, job in self._access.code.jobs.items()}
        with self._lock:
            listings |= {key: row.listing for key, row in self._rows.items()}
        found = (key for key, listing in listings.items() if all(word in listing for word in words))
        return sorted(found, key=listings.__getitem__)

    def row(self, key: int) -> Unstored | None:
        if (stored := self._rows.get(key)) is not None:
            row = Unstored(**stored._asdict())
        elif job := self._access.code.jobs.get(key):
            row = row_of(job, key)
        else:
            return None
        if runs := self.runs(key):
            row.running_slot = next((run.slot for run in runs if run.state == RunState.RUNNING), None)
        if self._overrides is not None and row.fingerprint and row.override != self._overrides.get(key):
            row.override, row.overridden_by, row.overridden_at = self._overrides.get(key), None, None
        ended = next((run for run in runs if run.state in ENDED), None)
        if ended and ended.slot >= (row.latest_slot or 0):
            row.latest_state, row.latest_error = ended.state, ended.reason
            row.latest_at = ended.started_at or ended.finished_at
            row.latest_duration = ended.started_at and ended.finished_at - ended.started_at
            row.failing_since = (row.failing_since or row.latest_at) if ended.state in FAILURES else None
        return row

    def runs(self, key: int) -> list[Unstored]:
        """Newest first."""
        with self._lock:
            if time.monotonic() >= self._refresh_at:
                with suppress(BrokerAway), self._access.using_broker():
                    self._refresh()
                self._refresh_at = time.monotonic() + REUSE_SECONDS
            return self._runs.get(key, [])

    def _refresh(self) -> None:
        server, stream = self._access.broker.server, self._access.stream
        if server is None or stream is None:
            return
        self._overrides = last_known_pauses(server, self._access.namespace)
        found = defaultdict[int, dict[int, Unstored]](dict)
        for report in decode_reports(stream.latest(REPORTS_READ)):
            if (run := found[report.key].get(report.slot)) is None:
                identity = {"schedule_key": report.key, "slot": report.slot, "manual": report.manual}
                run = found[report.key][report.slot] = Unstored(state=RunState.CLAIMED, **identity)
            vars(run).update(changes_from(report, run))
        self._runs = {
            key: [runs[slot] for slot in sorted(runs, reverse=True)[:RUNS_PER_JOB]]
            for key, runs in found.items()
        }
