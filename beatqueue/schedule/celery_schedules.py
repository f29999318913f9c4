"""From Celery's schedule objects to triggers."""

from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import Any
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from celery import schedules

from beatqueue.schedule.clock import DAY, HOUR, MICROSECOND, MINUTE
from beatqueue.schedule.names import digest
from beatqueue.schedule.triggers import (
    DAYS,
    HOURS,
    MINUTES,
    MONTHS,
    WEEKDAYS,
    Asked,
    Cron,
    Interval,
    Midnights,
    Trigger,
)

MAX_INTERVAL_YEARS = 1000
_OVERRIDABLE = {"is_due", "now", "remaining_estimate", "remaining_delta"}
# Celery caches the first two on a schedule as it is used.
_NOT_STATE = {"tz", "utc_enabled", "nowfun"}
_shared_cron = lru_cache(maxsize=4096)(Cron)


def to_trigger(schedule: Any, schedule_id: str) -> Trigger:
    """Only Celery's own two classes, as they come, are data. Anything else may mean anything, so is asked."""
    kind = type(schedule)
    if kind in (schedules.schedule, schedules.crontab) and _is_unaltered(schedule):
        if kind is schedules.schedule and not schedule.relative:
            every = _length(schedule)
            return Interval(every, phase_of(schedule_id, every))
        if zone := zone_name(schedule.tz):
            return (
                from_crontab(schedule, zone)
                if kind is schedules.crontab
                else _relative(schedule, schedule_id, zone)
            )
    return Asked(f"{kind.__module__}.{kind.__qualname__}", _state(schedule))


def is_plain_crontab(schedule: Any) -> bool:
    return type(schedule) is schedules.crontab and _is_unaltered(schedule)


def _is_unaltered(schedule: Any) -> bool:
    return schedule.nowfun is None and _OVERRIDABLE.isdisjoint(vars(schedule))


def _length(schedule: Any) -> int:
    if not isinstance(schedule.run_every, timedelta):
        raise TypeError(f"its interval must be a number or a timedelta, not {schedule.run_every!r}")
    length: int = schedule.run_every // MICROSECOND
    if length <= 0:
        raise ValueError("its interval must be longer than zero")
    return min(length, MAX_INTERVAL_YEARS * 365 * DAY)


def phase_of(schedule_id: str, period: int) -> int:
    return digest(schedule_id.encode()) % period


def _relative(schedule: Any, schedule_id: str, zone: str) -> Trigger:
    """Celery rounds each run down to the interval's largest unit, which also shortens it to whole units."""
    every = _length(schedule)
    if every >= DAY:
        return Midnights(zone, every // DAY, phase_of(schedule_id, every // DAY))
    unit = HOUR if every >= HOUR else MINUTE if every >= MINUTE else 1
    now = datetime.now(ZoneInfo(zone))
    standard_offset = ((now.utcoffset() or timedelta()) - (now.dst() or timedelta())) // MICROSECOND
    units = every // unit
    return Interval(units * unit, phase_of(schedule_id, units) * unit + -standard_offset % unit)


def from_crontab(crontab: Any, zone: str) -> Cron:
    def field(values: set[int], every_value: range) -> tuple[int, ...] | None:
        return None if len(values) == len(every_value) else tuple(sorted(values))

    return _shared_cron(
        zone,
        field(crontab.minute, MINUTES),
        field(crontab.hour, HOURS),
        field(crontab.day_of_month, DAYS),
        field(crontab.month_of_year, MONTHS),
        field(crontab.day_of_week, WEEKDAYS),
    )


def zone_name(zone: Any) -> str | None:
    """The IANA name of a `zoneinfo` or `pytz` zone. A fixed offset or an unnamed local zone has none."""
    name = "UTC" if zone is UTC else getattr(zone, "key", None) or getattr(zone, "zone", None)
    try:
        return ZoneInfo(name).key if name else None
    except ZoneInfoNotFoundError:
        return None


def _state(schedule: Any) -> int:
    plain = {
        name: sorted(map(repr, value)) if isinstance(value, set) else repr(value)
        for name, value in getattr(schedule, "__dict__", {}).items()
        if name not in _NOT_STATE and isinstance(value, int | float | str | timedelta | set)
    }
    return digest(repr(sorted(plain.items())).encode())
