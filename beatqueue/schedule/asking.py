"""Running a schedule that is not data, by asking its `is_due` as stock beat does."""

import logging
import math
from datetime import datetime
from numbers import Real
from typing import Any

from celery.schedules import BaseSchedule

from beatqueue.schedule.clock import SECOND, SharedClock, to_datetime
from beatqueue.schedule.jobs import Job
from beatqueue.schedule.store.claims import Due, ask_again
from beatqueue.schedule.store.replicas import Replica

logger = logging.getLogger(__name__)

MIN_WAIT_SECONDS = 0.01
MAX_WAIT_SECONDS = 366 * 86_400
WAIT_AFTER_ERROR_SECONDS = 10


class Asker:
    def __init__(self, app: Any, replica: Replica, clock: SharedClock, max_interval: float) -> None:
        self._app = app
        self._replica = replica
        self._clock = clock
        self._max_interval = max_interval

    def ask(self, row: Due, job: Job, floor: int) -> tuple[str, int] | None:
        """If it is due: its own time of this run, and when to ask next.

        It is asked outside any transaction, since its answer may take any time.
        """
        last_run_at = row.last_run_at
        try:
            last_run = self._last_run(row, job, floor)
            last_run_at = last_run.isoformat()
            is_due, wait = job.schedule.is_due(last_run)
            wait = float(wait) if isinstance(wait, Real) and math.isfinite(wait) else self._max_interval
            ran_at = self._own_time(job.schedule).isoformat() if is_due else None
        except Exception:
            logger.exception("Schedule %r could not tell whether it is due; will ask again.", job.id)
            ran_at, wait = None, WAIT_AFTER_ERROR_SECONDS
        # After a run the wait is not cut short, as it may be all that spaces the schedule's runs.
        wait = min(wait, MAX_WAIT_SECONDS if ran_at else self._max_interval)
        ask_at = self._clock.now() + int(max(wait, MIN_WAIT_SECONDS) * SECOND)
        if ran_at:
            return ran_at, ask_at
        ask_again(self._replica, row, last_run_at, ask_at)
        return None

    def _last_run(self, row: Due, job: Job, floor: int) -> datetime:
        """By the schedule's own clock and in its zone, which `nowfun` decides."""
        now = self._own_time(job.schedule)
        if floor > (row.last_slot or row.created_at):
            # It may have run from another database since this one last saw it.
            return now - (to_datetime(self._clock.now()) - to_datetime(floor))
        last_run = datetime.fromisoformat(row.last_run_at) if row.last_run_at else job.last_run_at or now
        return last_run.astimezone(now.tzinfo) if now.tzinfo else last_run.replace(tzinfo=None)

    def _own_time(self, schedule: Any) -> datetime:
        if isinstance(schedule, BaseSchedule) and getattr(schedule, "nowfun", None) is None:
            schedule.nowfun = self._shared_time
        moment: datetime = getattr(schedule, "now", self._shared_time)()
        return moment

    def _shared_time(self) -> datetime:
        return to_datetime(self._clock.now()).astimezone(self._app.timezone)
