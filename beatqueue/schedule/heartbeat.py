"""Telling the other replicas that this one lives, even while its loop waits on a broker or on `is_due`."""

from contextlib import suppress
from threading import Event, Thread

from beatqueue.schedule.clock import SECOND, SharedClock, monotonic
from beatqueue.schedule.errors import DatabaseAway
from beatqueue.schedule.store.replicas import DEAD_AFTER, Replica

BEAT_EVERY_SECONDS = 1.0
# A longer silence may be the database's, and then the other replicas only seem dead.
LONGEST_PAUSE = 3 * SECOND


class Heartbeat:
    def __init__(self, replica: Replica, clock: SharedClock) -> None:
        self._replica = replica
        self._clock = clock
        self._stopping = Event()
        self._last_beat = self._unbroken_since = monotonic()
        self._thread = Thread(target=self._run, name="beatqueue-heartbeat", daemon=True)
        self._thread.start()

    @property
    def can_judge_others(self) -> bool:
        """Whether the database has been there for long enough that every live replica has been heard."""
        now = monotonic()
        return now - self._last_beat < LONGEST_PAUSE and now - self._unbroken_since > DEAD_AFTER

    def stop(self) -> None:
        self._stopping.set()
        self._thread.join(BEAT_EVERY_SECONDS)

    def _run(self) -> None:
        while not self._stopping.wait(BEAT_EVERY_SECONDS):
            with suppress(DatabaseAway):  # the loop reports it
                self._replica.beat(self._clock.now())
                now = monotonic()
                if now - self._last_beat >= LONGEST_PAUSE:
                    self._unbroken_since = now
                self._last_beat = now
