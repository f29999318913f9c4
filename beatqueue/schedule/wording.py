"""Triggers as text: the expression, and what it means in words."""

from functools import lru_cache
from itertools import groupby

from cron_descriptor import Options, get_description  # type: ignore[import-untyped]

from beatqueue.schedule.clock import DAY, HOUR, MINUTE, SECOND, to_datetime
from beatqueue.schedule.triggers import (
    DAYS,
    HOURS,
    MINUTES,
    MONTHS,
    WEEKDAYS,
    Adjusted,
    Asked,
    Cron,
    Interval,
    Midnights,
    Once,
    Trigger,
)

_UNITS = (("day", DAY), ("hour", HOUR), ("minute", MINUTE), ("second", SECOND))


def expression_of(trigger: Trigger) -> str:
    match trigger:
        case Adjusted():
            return expression_of(trigger.base)
        case Cron():
            return " ".join(_fields(trigger))
        case Interval():
            return f"@every {short_duration(trigger.every)}"
        case Midnights():
            return f"@every {trigger.days}d"
        case Once():
            return to_datetime(trigger.at).isoformat()
        case Asked():
            return trigger.type.rpartition(".")[2]


@lru_cache(maxsize=4096)
def in_words(trigger: Trigger) -> str:
    match trigger:
        case Adjusted():
            return in_words(trigger.base)
        case Cron():
            return _cron_in_words(trigger)
        case Interval():
            parts = [f"{count} {unit}{'' if count == '1' else 's'}" for count, unit in _split(trigger.every)]
            return f"Every {parts[0].removeprefix('1 ') if len(parts) == 1 else ' '.join(parts)}"
        case Midnights():
            return "Every midnight" if trigger.days == 1 else f"At midnight, every {trigger.days} days"
        case Once():
            return f"Once, at {to_datetime(trigger.at):%Y-%m-%d %H:%M:%S} UTC"
        case Asked():
            return f"When its {expression_of(trigger)} schedule says so"


def zone_of(trigger: Trigger) -> str | None:
    return getattr(trigger.base if isinstance(trigger, Adjusted) else trigger, "zone", None)


def short_duration(length: int) -> str:
    return "".join(count + unit[0] for count, unit in _split(length))


def _split(length: int) -> list[tuple[str, str]]:
    parts = []
    for unit, size in _UNITS[:-1]:
        count, length = divmod(length, size)
        parts.append((str(count), unit))
    parts.append((f"{length / SECOND:f}".rstrip("0").rstrip("."), "second"))
    return [part for part in parts if part[0] != "0"]


def _cron_in_words(cron: Cron) -> str:
    options = Options()
    options.use_24hour_time_format, options.locale_code = True, "en_US"
    minute, hour, day, month, weekday = fields = _fields(cron)
    if "*" in (day, weekday):
        return str(get_description(" ".join(fields), options))
    # The library does not know whether both must match, and its releases word it differently.
    on_days = get_description(f"{minute} {hour} {day} {month} *", options)
    on_weekdays = get_description(f"* * * * {weekday}", options).partition(", ")[2].removeprefix("only ")
    return f"{on_days}, {'and also' if cron.either else 'but only'} {on_weekdays}"


def _fields(cron: Cron) -> list[str]:
    if cron.either and None in (cron.days, cron.weekdays):
        day = weekday = "*"
    else:
        from_end = [f"L{day + 1 or ''}" for day in cron.days or () if day < 0]
        nearest = [f"{'L' if day < 0 else day}W" for day in cron.nearest]
        nth = [f"{day}L" if which < 0 else f"{day}#{which}" for day, which in cron.nth]
        plain_days = cron.days and tuple(day for day in cron.days if day > 0)
        day, weekday = _field(plain_days, DAYS, *from_end, *nearest), _field(cron.weekdays, WEEKDAYS, *nth)
    return [
        _field(cron.minutes, MINUTES),
        _field(cron.hours, HOURS),
        day,
        _field(cron.months, MONTHS),
        weekday,
    ]


def _field(values: tuple[int, ...] | None, every: range, *more: str) -> str:
    if values is None:
        return "*"
    if every in (MINUTES, HOURS) and len(values) > 2 and values == tuple(every[:: values[1] - values[0]]):
        return f"*/{values[1] - values[0]}"
    items = []
    for _, pairs in groupby(enumerate(values), lambda pair: pair[1] - pair[0]):
        run = [value for _, value in pairs]
        items += [f"{run[0]}-{run[-1]}"] if len(run) > 2 else list(map(str, run))
    return ",".join([*items, *more])
