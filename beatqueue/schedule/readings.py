"""The values that describe a schedule, as people give them. Each error says what was expected."""

import math
import re
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from difflib import get_close_matches
from functools import cache, lru_cache
from typing import Any
from zoneinfo import ZoneInfo, available_timezones

from beatqueue.durations import parse_duration
from beatqueue.schedule.celery_schedules import MAX_INTERVAL_YEARS, zone_name
from beatqueue.schedule.clock import DAY, MICROSECOND, MINUTE, SECOND, to_instant
from beatqueue.schedule.names import storable
from beatqueue.schedule.wall_clock import first_reached

MAX_ID_LENGTH = 200
MAX_TEXT_LENGTH = 4000
LAST_YEAR = 4000
# With catch-up off, a slot still runs if it is no later than this.
ON_TIME = MINUTE
DEFAULT_BACKLOG = 100
MAX_BACKLOG = 1000
_ALL = re.compile(r"all(?:[\s:=]+([0-9]{1,9}))?")

type Duration = float | timedelta | str
type Moment = datetime | date | str
type CatchUp = bool | Duration


def quoted(value: object) -> str:
    text = repr(value)
    return text if len(text) <= 80 else f"{text[:77]}..."


def read_id(value: object) -> str:
    if not isinstance(value, str) or not value.strip():
        raise ValueError(f"an id must be text that is not empty, not {quoted(value)}")
    if len(value) > MAX_ID_LENGTH or not value.strip().isprintable():
        raise ValueError(f"an id must be one line of up to {MAX_ID_LENGTH} characters")
    return str(value.strip())


def read_text(name: str, value: object) -> str | None:
    if value is not None and (not isinstance(value, str) or len(value) > MAX_TEXT_LENGTH):
        raise ValueError(f"{name} must be text of up to {MAX_TEXT_LENGTH} characters")
    return storable(value.strip()) if value else None


def read_flag(name: str, value: object) -> bool:
    """Text such as "false", as from the environment, must not count as true."""
    word = str(value).strip().lower()
    if word in ("true", "1", "yes", "on", "false", "0", "no", "off"):
        return word in ("true", "1", "yes", "on")
    raise ValueError(f"{name} must be True or False, not {quoted(value)}")


def read_overlap(value: object) -> bool:
    word = str(value).strip().lower()
    return word == "allow" if word in ("allow", "skip") else read_flag("overlap", value)


def read_count(name: str, value: object) -> int:
    if type(value) is not int or not 1 <= value < 2**31:
        raise ValueError(f"{name} must be a whole number, 1 or more, not {quoted(value)}")
    return value


def read_duration(name: str, value: object, may_be_zero: bool = False) -> int:
    """Seconds, a timedelta, or text such as "1h30m"."""
    if isinstance(value, str):
        try:
            value = parse_duration(value)
        except ValueError as error:
            raise ValueError(f"{name}: {error}") from None
    if isinstance(value, timedelta):
        length: float = value / MICROSECOND
    elif isinstance(value, int | float) and not isinstance(value, bool):
        length = value * SECOND
    else:
        raise ValueError(f"{name} must be seconds, a timedelta or text such as '15m', not {quoted(value)}")
    if not (0 if may_be_zero else 1) <= length <= MAX_INTERVAL_YEARS * 365 * DAY:
        raise ValueError(f"{name} must be longer than zero and under {MAX_INTERVAL_YEARS} years, not {value}")
    return round(length)


def read_timeout(value: object) -> float | None:
    """Seconds, or None for no limit."""
    if value is None or value == math.inf or str(value).strip().lower() in ("inf", "infinite", "infinity"):
        return None
    return read_duration("timeout", value) / SECOND


def read_catch_up(value: object) -> tuple[int | None, int]:
    """How old a missed slot may be and still run, and how many of them do."""
    word = str(value).strip().lower()
    if word in ("false", "off", "no", "none", "0"):
        return ON_TIME, 1
    if word in ("true", "latest") or value == math.inf:
        return None, 1
    if every := _ALL.fullmatch(word):
        if not 1 <= (backlog := int(every[1] or DEFAULT_BACKLOG)) <= MAX_BACKLOG:
            raise ValueError(f"catch_up can make up from 1 to {MAX_BACKLOG} slots, not {backlog}")
        return None, backlog
    try:
        return read_duration("catch_up", value), 1
    except ValueError:
        raise ValueError(
            f"catch_up must be 'off', 'latest', a window such as '2h', 'all' or 'all:20', not {quoted(value)}"
        ) from None


def read_dst(value: object) -> bool:
    """Whether to match the wall clock."""
    if (word := str(value).strip().lower()) not in ("once", "wall"):
        raise ValueError(f"dst must be 'once' or 'wall', not {quoted(value)}")
    return word == "wall"


def read_zone(value: object) -> str:
    """The IANA name, spelt as the zone database does."""
    name = zone_name(value) if isinstance(value, tzinfo) else value
    if not isinstance(name, str):
        raise ValueError(f"the timezone must be an IANA name such as 'Europe/Lisbon', not {quoted(value)}")
    return _spelt(name.strip()[:100])


def app_zone(app: Any) -> str:
    try:
        return read_zone(app.conf.timezone or app.timezone)
    except ValueError as error:
        raise ValueError(f"it needs a timezone of its own, as the app's is of no use: {error}") from None


def read_moment(name: str, value: object, zone: str) -> int:
    """A time without an offset is read on the clocks of `zone`."""
    moment = value
    if isinstance(value, str):
        try:
            moment = datetime.fromisoformat(re.sub(r"\s*(UTC|GMT|Z)$", "Z", value.strip().upper()))
        except ValueError:
            moment = None
    elif type(value) is date:
        moment = datetime.combine(value, time())
    if not isinstance(moment, datetime):
        raise ValueError(f"{name} must be a datetime, or text like '2030-01-31 14:00', not {quoted(value)}")
    if not datetime.fromtimestamp(0, UTC).year < moment.year <= LAST_YEAR:
        raise ValueError(f"{name} must be between 1971 and {LAST_YEAR}, not in {moment.year}")
    return to_instant(moment) if moment.tzinfo else first_reached(moment.replace(tzinfo=ZoneInfo(zone)))


@lru_cache(maxsize=1024)
def _spelt(name: str) -> str:
    if name == "UTC":
        return name
    wanted = name.lower().replace(" ", "_")
    if wanted in _zones():
        return _zones()[wanted]
    same_city = [key for key in _zones() if key.endswith(f"/{wanted}")]
    close = same_city or get_close_matches(wanted, _zones(), n=1, cutoff=0.8)
    hint = f"Did you mean {_zones()[close[0]]!r}?" if close else "Give one such as 'Europe/Lisbon'"
    raise ValueError(f"the timezone {name!r} is not an IANA name. {hint}")


@cache
def _zones() -> dict[str, str]:
    # "localtime" would differ between replicas.
    return {name.lower(): name for name in sorted(available_timezones() - {"localtime"})}
