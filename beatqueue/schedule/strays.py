"""Ending the runs that no worker will report on, as when their queue was purged."""

from collections.abc import Iterator

from beatqueue.broker.presence import cross_off
from beatqueue.broker.server import Server
from beatqueue.schedule.clock import SECOND, SharedClock
from beatqueue.schedule.names import task_id
from beatqueue.schedule.reports import Report, RunState
from beatqueue.schedule.store import history
from beatqueue.schedule.store.replicas import Replica

LOOK_EVERY = 10 * SECOND
# Behind a long queue a search is slow. It then takes no more than one part in this many of the time.
REST_FACTOR = 50
MOST_AT_ONCE = 5000
NEVER_STARTED = (
    "Its message is gone, and no worker told of it. The queue was purged, or a worker that does not use "
    "beatqueue:Transport took it."
)
NEVER_ENDED = "It started, and its worker never told of its end."


class Strays:
    """A run is lost once two searches in a row miss its message. A late report corrects that."""

    def __init__(self, replica: Replica, server: Server, clock: SharedClock) -> None:
        self._replica = replica
        self._server = server
        self._clock = clock
        self._search: Iterator[None] | None = None
        self._search_at = 0
        self._suspects: set[tuple[str, int | None]] = set()
        self._skip = 0

    def step(self) -> bool:
        """Call it only when all reports have been stored. True if there is more to do at once."""
        if self._search is None and self._clock.now() < self._search_at:
            return False
        search, self._search = self._search or self._look(), None
        for _ in search:
            self._search = search
            return True
        return False

    def _look(self) -> Iterator[None]:
        started = self._clock.now()
        self._search_at = started + LOOK_EVERY
        database, namespace = self._replica.database, self._replica.namespace
        rows = history.awaited(database, namespace, started - LOOK_EVERY, MOST_AT_ONCE, self._skip)
        waiting = {task_id(row.schedule_key, row.slot, row.manual): row for row in rows}
        missing = set(waiting)
        if missing:
            yield from cross_off(self._server, missing)
        now = self._clock.now()
        suspects = {(run_id, waiting[run_id].reported) for run_id in missing}
        lost = [waiting[run_id] for run_id, _ in suspects & self._suspects]
        reasons = {True: NEVER_STARTED, False: NEVER_ENDED}
        reports = [
            Report(row.schedule_key, row.slot, RunState.LOST, now, error=reasons[row.state == RunState.SENT])
            for row in lost
        ]
        history.apply(database, namespace, reports)
        self._suspects = suspects - self._suspects
        if not suspects:
            # Many runs that merely wait must not hide the ones behind them.
            self._skip = self._skip + len(rows) if len(rows) == MOST_AT_ONCE else 0
        rest = 0 if len(lost) == MOST_AT_ONCE else LOOK_EVERY
        self._search_at = now + max(rest, (now - started) * REST_FACTOR)
