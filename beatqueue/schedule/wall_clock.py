"""From a time on a zone's clocks to the instants at which they show it."""

from bisect import bisect_left
from datetime import datetime
from zoneinfo import ZoneInfo

from beatqueue.schedule.clock import SECOND, to_datetime, to_instant


def local(instant: int, zone: ZoneInfo) -> datetime:
    return to_datetime(instant).astimezone(zone)


def every_showing(wall: datetime) -> tuple[int, ...]:
    """Two instants if the clocks go back over this time, none if they jump it."""
    before, after = _by_both_offsets(wall)
    if before == after:
        return (before,)
    return (before, after) if before < after else ()


def first_reached(wall: datetime) -> int:
    """The first showing of this time, or the jump over it."""
    before, after = _by_both_offsets(wall)
    if before <= after:
        return before
    seconds = range(after, before + SECOND, SECOND)
    # Datetimes of one zone compare by their wall time.
    return seconds[bisect_left(seconds, wall, key=lambda at: to_datetime(at).astimezone(wall.tzinfo))]


def _by_both_offsets(wall: datetime) -> tuple[int, int]:
    return to_instant(wall.replace(fold=0)), to_instant(wall.replace(fold=1))
