"""Cron strings, read as people type them."""

import re
from calendar import Day, Month
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from beatqueue.schedule.triggers import DAYS, HOURS, MINUTES, MONTHS, WEEKDAYS, Cron

MAX_LENGTH = 1000
ORDER = "minute, hour, day of month, month and day of week"
NICKNAMES = {
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
    "@monthly": "0 0 1 * *",
    "@weekly": "0 0 * * 0",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@hourly": "0 * * * *",
}
_LAST_DAY = re.compile(r"l(?:-([0-9]{1,2}))?")
_NEAREST = re.compile(r"(l|[0-9]{1,2})w")
_NTH = re.compile(r"(\w+)#(l|[1-5])|l(\w+)|(\w+)l")


class _Field(NamedTuple):
    name: str
    values: range
    names: tuple[str, ...] = ()

    def read(self, items: Iterable[str]) -> tuple[int, ...]:
        return tuple(sorted({value for item in items for value in self._expand(item)}))

    def number(self, text: str) -> int:
        first, last = self.values[0], self.values[-1]
        if self.values is WEEKDAYS:
            last += 1  # 7 is Sunday too
        if text.isascii() and text.isdigit() and first <= int(text) <= last:
            return int(text)
        for number, name in enumerate(self.names, first):
            if len(text) >= len("mon") and name.startswith(text):
                return number
        or_name = f", or a name such as {self.names[1][:3]}" if self.names else ""
        raise ValueError(f"the {self.name} {text!r} must be a number from {first} to {last}{or_name}")

    def _expand(self, item: str) -> Iterable[int]:
        span, slash, step = item.partition("/")
        first, size = self.values[0], len(self.values)
        if span == "h" or span.startswith("h("):
            raise ValueError(
                f"the {self.name} is H, which only Jenkins can choose a value for. Give a number"
            )
        if slash and not (step.isascii() and step.isdigit() and 1 <= int(step) <= size):
            hint = ". For a longer interval, write it like '@every 90m'" if step.strip("0").isdigit() else ""
            raise ValueError(f"the {self.name} has the step {step!r}, which must be from 1 to {size}{hint}")
        if span in ("*", "?"):
            return self.values[:: int(step or 1)]
        low, dash, high = span.partition("-")
        start = self.number(low)
        end = self.number(high) if dash else max(start, self.values[-1]) if slash else start
        # A range may wrap, as 22-6 and fri-mon do.
        around = range(start, end + 1 + (size if end < start else 0), int(step or 1))
        return ((value - first) % size + first for value in around)

    def unless_all(self, values: tuple[int, ...]) -> tuple[int, ...] | None:
        return None if set(values).issuperset(self.values) else values


_MINUTE, _HOUR, _DAY = _Field("minute", MINUTES), _Field("hour", HOURS), _Field("day of month", DAYS)
_MONTH = _Field("month", MONTHS, tuple(month.name.lower() for month in Month))
_WEEKDAY = _Field("day of week", WEEKDAYS, tuple(Day((number - 1) % 7).name.lower() for number in WEEKDAYS))


@lru_cache(maxsize=4096)
def parse_cron(text: str, zone: str, wall: bool = False) -> Cron:
    """Five fields or a nickname. A `ValueError` names the field at fault."""
    minute, hour, day, month, weekday = _five_fields(text)
    days, nearest = _days(day)
    weekdays, nth = _weekdays(weekday)
    return Cron(
        zone,
        _MINUTE.unless_all(_MINUTE.read(minute.split(","))),
        _HOUR.unless_all(_HOUR.read(hour.split(","))),
        _DAY.unless_all(days),
        _MONTH.unless_all(_MONTH.read(month.split(","))),
        _WEEKDAY.unless_all(weekdays),
        nearest,
        nth,
        # Unix cron takes a field that starts with a star for a wildcard, whatever its step.
        either=day[0] not in "*?" and weekday[0] not in "*?",
        wall=wall or hour.startswith("*/"),
    )


def _five_fields(text: str) -> list[str]:
    text = re.sub(r"\s*,\s*", ",", text.strip().lower())
    if text.startswith("@") and text not in NICKNAMES:
        raise ValueError(f"the nicknames are {', '.join(NICKNAMES)} and '@every 15m'")
    fields = NICKNAMES.get(text, text).split()
    if len(fields) in (6, 7):
        raise ValueError(
            f"it has {len(fields)} fields, which is ambiguous: tools disagree on which one is seconds. "
            f"Give five ({ORDER}), or an interval such as '@every 30s'"
        )
    if len(fields) != 5:
        raise ValueError(f"it needs five fields ({ORDER}), and has {len(fields)}")
    return fields


def _days(field: str) -> tuple[tuple[int, ...], tuple[int, ...]]:
    plain, from_end, nearest = [], set(), set()
    for item in field.split(","):
        if last := _LAST_DAY.fullmatch(item):
            if (before := int(last[1] or 0)) >= len(DAYS):
                raise ValueError(f"the day of month {item!r} must count back 30 days or fewer")
            from_end.add(-1 - before)
        elif near := _NEAREST.fullmatch(item):
            nearest.add(-1 if near[1] == "l" else _DAY.number(near[1]))
        else:
            plain.append(item)
    return (*sorted(from_end), *_DAY.read(plain)), tuple(sorted(nearest))


def _weekdays(field: str) -> tuple[tuple[int, ...], tuple[tuple[int, int], ...]]:
    plain, nth = [], set()
    for item in field.split(","):
        if found := _NTH.fullmatch(item):
            which = int(found[2]) if found[2] not in (None, "l") else -1
            nth.add((_WEEKDAY.number(found[1] or found[3] or found[4]) % 7, which))
        elif "#" in item:
            raise ValueError(f"the day of week {item!r} must end in #1 to #5, or #L for the month's last")
        else:
            plain.append(item)
    return _WEEKDAY.read(plain), tuple(sorted(nth))
