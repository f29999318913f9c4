"""From a schedule as it was written to its trigger, and `next_runs`."""

import re
from collections.abc import Callable
from datetime import UTC, datetime, tzinfo
from datetime import timezone as fixed_offset
from typing import Any
from zoneinfo import ZoneInfo

from celery.schedules import crontab
from msgspec.structs import replace

from beatqueue.schedule.celery_schedules import from_crontab, is_plain_crontab, phase_of
from beatqueue.schedule.clock import NEVER, to_instant, wall_time
from beatqueue.schedule.expressions import MAX_LENGTH, parse_cron
from beatqueue.schedule.readings import (
    Moment,
    app_zone,
    quoted,
    read_dst,
    read_duration,
    read_moment,
    read_zone,
)
from beatqueue.schedule.triggers import Cron, Interval, Timetable
from beatqueue.schedule.wall_clock import local

MAX_COUNT = 100_000
_ZONE_PREFIX = re.compile(r"\s*(?:CRON_)?TZ\s*=\s*(\S+)\s*", re.IGNORECASE)
_EVERY = re.compile(r"\s*@every\b(.*)", re.IGNORECASE | re.DOTALL)
_END_OF_TIME = to_instant(datetime(9999, 1, 1, tzinfo=UTC))


def next_runs(
    schedule: str | crontab,
    *,
    timezone: str | tzinfo | None = None,
    after: Moment | None = None,
    count: int = 5,
    dst: str = "once",
) -> list[datetime]:
    """The coming slots of a cron string or a Celery `crontab`. Raises `ValueError` if it is invalid.

    `timezone` defaults to UTC for a string, and to its app's for a `crontab`. `after` defaults to now, and
    is read in that zone if it is naive. '@every' counts from `after`, as there is no job to give a phase.
    """
    default = (lambda: app_zone(schedule.app)) if isinstance(schedule, crontab) else (lambda: "UTC")
    trigger, zone = read_schedule(schedule, "", timezone, default, dst)
    since = wall_time() if after is None else read_moment("after", after, zone)
    if isinstance(trigger, Interval):
        trigger = Interval(trigger.every, since % trigger.every)
    return coming(trigger, since, count, zone)


def looks_like_cron(text: str) -> bool:
    """As against an id, which may have spaces too."""
    first, *rest = text.strip("'\" ").split() or [""]
    is_field = re.fullmatch(r"[\d*?/,-]+|H", first) is not None
    return first.startswith("@") or _ZONE_PREFIX.match(first) is not None or (is_field and len(rest) > 1)


def coming(trigger: Timetable, since: int, count: int, zone: str) -> list[datetime]:
    if type(count) is not int or not 0 <= count <= MAX_COUNT:
        raise ValueError(f"count must be a whole number from 0 to {MAX_COUNT}, not {quoted(count)}")
    slots: list[datetime] = []
    while len(slots) < count and (since := trigger.after(since)) < min(NEVER, _END_OF_TIME):
        moment = local(since, ZoneInfo(zone))
        # In a `ZoneInfo`, a repeated time would equal its twin, and no time of any other zone.
        offset = fixed_offset(moment.utcoffset() or UTC.utcoffset(None), moment.tzname() or zone)
        slots.append(moment.astimezone(offset))
    return slots


def read_schedule(
    schedule: Any, schedule_id: str, timezone: object, default_zone: Callable[[], str], dst: object
) -> tuple[Cron | Interval, str]:
    """The trigger of a cron string or a `crontab`, and its zone."""
    wall = read_dst(dst)
    zone = None if timezone is None else read_zone(timezone)
    if is_plain_crontab(schedule):
        cron = from_crontab(schedule, zone or default_zone())
        return replace(cron, wall=True) if wall else cron, cron.zone
    if not isinstance(schedule, str):
        raise ValueError(
            f"the schedule must be a cron string, such as '0 3 * * *' or '@every 90s', or a plain crontab, "
            f"not {quoted(schedule)}"
        )
    try:
        if len(schedule) > MAX_LENGTH:
            raise ValueError(f"it is longer than {MAX_LENGTH} characters")
        text = schedule.strip().strip("'\"")
        if prefix := _ZONE_PREFIX.match(text):
            named, text = read_zone(prefix[1].strip("'\"")), text[prefix.end() :]
            if zone not in (None, named):
                raise ValueError(f"it names {named}, but its timezone is {zone}. Give only one")
            zone = named
        zone = zone or default_zone()
        if every := _EVERY.fullmatch(text):
            return interval(read_duration("@every", every[1].strip()), schedule_id), zone
        return parse_cron(text, zone, wall), zone
    except ValueError as error:
        raise ValueError(f"{quoted(schedule)} is not a valid schedule: {error}") from None


def interval(every: int, schedule_id: str) -> Interval:
    return Interval(every, phase_of(schedule_id, every))
