"""Time as all replicas share it. Instants and durations are integer microseconds."""

import time
from datetime import UTC, datetime, timedelta

MICROSECOND = timedelta(microseconds=1)
SECOND = 1_000_000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
# Later than any slot: the next slot of a schedule that has had its last.
NEVER = 2**62


def to_instant(moment: datetime) -> int:
    return (moment - EPOCH) // MICROSECOND


def to_datetime(instant: int) -> datetime:
    return EPOCH + instant * MICROSECOND


def wall_time() -> int:
    return time.time_ns() // 1000


def monotonic() -> int:
    return time.monotonic_ns() // 1000


class SharedClock:
    """A server's clock, carried forward between readings. This machine's wall clock plays no part."""

    _offset: int

    def set(self, reading: int) -> None:
        """The reading has aged on its way here, so this clock lags a little and no slot is early."""
        self._offset = reading - monotonic()

    def now(self) -> int:
        return monotonic() + self._offset

    def at(self, monotonic_reading: int) -> int:
        return monotonic_reading + self._offset
