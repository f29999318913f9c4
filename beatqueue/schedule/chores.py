"""What a scheduler does between slots: history, the copy of the pauses, and sweeping."""

from beatqueue.broker.errors import BrokerError, Unavailable
from beatqueue.schedule.brokers import Broker
from beatqueue.schedule.chronicle import absorb
from beatqueue.schedule.clock import DAY, HOUR, SECOND, SharedClock
from beatqueue.schedule.pauses import copy_pauses
from beatqueue.schedule.store import sweep
from beatqueue.schedule.store.replicas import Replica
from beatqueue.schedule.strays import Strays
from beatqueue.schedule.trouble import Trouble
from beatqueue.settings import Settings

SWEEP_EVERY = HOUR
COPY_PAUSES_EVERY = SECOND
# Slots come first, but a scheduler that is never idle must still keep history.
LONGEST_NEGLECT = 3 * SECOND
# Workers may report faster than history is written, and that must not keep slots waiting for ever.
LONGEST_CATCH_UP = 10 * SECOND


class Chores:
    def __init__(self, replica: Replica, broker: Broker, clock: SharedClock, settings: Settings) -> None:
        self._replica = replica
        self._broker = broker
        self._clock = clock
        self._history = int(settings.history_days * DAY)
        self._stream = broker.reports
        self._strays = Strays(replica, broker.server, clock) if broker.server else None
        self._unreadable = Trouble(
            "History cannot be kept. Slots are still sent. %s", "History is kept again."
        )
        self._is_behind = True
        self._catch_up_until = self._done_at = self._copy_pauses_at = self._sweep_at = 0

    def fall_behind(self) -> None:
        self._is_behind, self._catch_up_until = True, 0

    def catch_up(self) -> bool:
        """True until the database knows of the slots that were sent without it. They would seem missed."""
        if self._is_behind:
            self._done_at = now = self._clock.now()
            self._catch_up_until = self._catch_up_until or now + LONGEST_CATCH_UP
            self._is_behind = self._absorb() and now < self._catch_up_until
        return self._is_behind

    def do_some(self, busy: bool) -> bool:
        """True if there is more to do at once."""
        now = self._clock.now()
        if self._broker.server is not None and now >= self._copy_pauses_at:
            with self._broker.as_away():
                copy_pauses(self._replica.database, self._broker.server, self._replica.namespace, now)
            self._copy_pauses_at = now + COPY_PAUSES_EVERY
        if busy and now - self._done_at < LONGEST_NEGLECT:
            return False
        if self._absorb():
            return True
        self._done_at = now
        with self._broker.as_away():
            searching = self._strays is not None and self._strays.step()
        return self._sweep(now) or searching

    def _absorb(self) -> bool:
        if self._stream is None:
            return False
        with self._broker.as_away():
            try:
                more = absorb(self._stream, self._replica.database, self._replica.namespace)
            except Unavailable:
                raise
            except BrokerError as error:
                self._unreadable.report(error)
                return False
        self._unreadable.clear()
        return more

    def _sweep(self, now: int) -> bool:
        if now < self._sweep_at:
            return False
        replica, before = self._replica, now - self._history
        if (
            sweep.sweep_runs(replica, before)
            or sweep.sweep_retired(replica, before, self._broker.forget)
            or sweep.sweep_finished(replica, before, self._broker.forget)
            or sweep.sweep_changes(replica, before)
        ):
            return True
        self._sweep_at = now + SWEEP_EVERY
        return False
