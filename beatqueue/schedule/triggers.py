"""When a schedule fires, as data. Slots are a pure function of the trigger.

These structs are a stored format: add kinds and optional fields, and change none.
"""

from calendar import SATURDAY, monthrange
from collections.abc import Iterator
from datetime import MAXYEAR, date, datetime, time, timedelta
from itertools import count
from zoneinfo import ZoneInfo

from msgspec import Struct

from beatqueue.schedule.clock import NEVER
from beatqueue.schedule.names import digest
from beatqueue.schedule.wall_clock import every_showing, first_reached, local

A_LEAP_YEAR = 2000
# The longest wait for a date, 29 February on a given weekday, is 40 years.
YEARS_SEARCHED = 42
MINUTES, HOURS, DAYS, MONTHS, WEEKDAYS = range(60), range(24), range(1, 32), range(1, 13), range(7)


class _Trigger(Struct, frozen=True, cache_hash=True, omit_defaults=True, tag_field="kind", gc=False):
    pass


class Interval(_Trigger, frozen=True, tag="interval"):
    """Every `every` microseconds of elapsed time, `phase` past the epoch."""

    every: int
    phase: int = 0

    def __post_init__(self) -> None:
        if self.every <= 0:
            raise ValueError("the interval must be longer than zero")

    def after(self, instant: int) -> int:
        return instant + self.every - (instant - self.phase) % self.every


class Midnights(_Trigger, frozen=True, tag="midnights"):
    """The start of every `days`th day in a zone."""

    zone: str
    days: int
    phase: int = 0

    def __post_init__(self) -> None:
        ZoneInfo(self.zone)
        if self.days <= 0:
            raise ValueError("the interval must be a day or longer")

    def after(self, instant: int) -> int:
        zone = ZoneInfo(self.zone)
        today = local(instant, zone).toordinal()
        days = map(date.fromordinal, count(today + (self.phase - today) % self.days, self.days))
        slots = (first_reached(datetime.combine(day, time(), zone)) for day in days)
        return next(slot for slot in slots if slot > instant)


class Cron(_Trigger, frozen=True, tag="cron"):
    """Times on a zone's clocks. A field is sorted, or None for every value. Sunday is 0.

    With fixed hours, a time that the clocks skip or repeat fires once. With every hour, or with `wall`,
    the trigger fires whenever the clocks show a matching time, and so follows elapsed time.
    """

    zone: str
    minutes: tuple[int, ...] | None = None
    hours: tuple[int, ...] | None = None
    # A negative day counts from the month's end: -1 is its last.
    days: tuple[int, ...] | None = None
    months: tuple[int, ...] | None = None
    weekdays: tuple[int, ...] | None = None
    # More days of the month: the Monday to Friday nearest each of these.
    nearest: tuple[int, ...] = ()
    # More weekdays, as (weekday, which one of the month). -1 is the last.
    nth: tuple[tuple[int, int], ...] = ()
    # Whether day of month or weekday is enough. Otherwise both must match.
    either: bool = False
    wall: bool = False

    def __post_init__(self) -> None:
        ZoneInfo(self.zone)
        fields = {"minutes": MINUTES, "hours": HOURS, "days": DAYS, "months": MONTHS, "weekdays": WEEKDAYS}
        may_be_empty = {"days": self.nearest, "weekdays": self.nth}
        for name, allowed in fields.items():
            if (values := getattr(self, name)) is None:
                continue
            sizes = map(abs, values) if name == "days" else values
            in_order = list(values) == sorted(set(values)) and all(size in allowed for size in sizes)
            if not (in_order and (values or may_be_empty.get(name))):
                raise ValueError(f"{name} must be one or more of {allowed[0]} to {allowed[-1]}, in order")
        if self.days is not None and not self.either:
            first_day = min(map(abs, self.days + self.nearest))
            if all(first_day > monthrange(A_LEAP_YEAR, month)[1] for month in self.months or MONTHS):
                raise ValueError(f"it would never run, as none of its months has a day {first_day}")
        if (self.nth or self.nearest) and next(self._dates(date(A_LEAP_YEAR, 1, 1)), None) is None:
            raise ValueError("it would never run, as its day of month never falls on its day of week")

    def after(self, instant: int) -> int:
        if instant >= NEVER:
            return NEVER
        now = local(instant, ZoneInfo(self.zone))
        if self.hours is not None and not self.wall:
            return next((slot for slot in map(first_reached, self._walls(now)) if slot > instant), NEVER)
        # Times that have passed come again if the clocks are about to go back.
        showings = every_showing(now)
        repeats: list[int] = []
        for wall in self._walls(now - timedelta(microseconds=showings[-1] - showings[0])):
            showings = every_showing(wall)
            if showings and showings[0] > instant:
                return min([showings[0], *repeats])
            repeats += (slot for slot in showings if slot > instant)
        return min(repeats, default=NEVER)

    def _walls(self, start: datetime) -> Iterator[datetime]:
        """The matching wall times from the minute of `start` on."""
        for day in self._dates(start.date()):
            earliest = (start.hour, start.minute) if day == start.date() else (0, 0)
            for hour in self.hours or HOURS:
                for minute in (self.minutes or MINUTES) if hour >= earliest[0] else ():
                    if (hour, minute) >= earliest:
                        yield datetime.combine(day, time(hour, minute), start.tzinfo)

    def _dates(self, start: date) -> Iterator[date]:
        for year in range(start.year, min(start.year + YEARS_SEARCHED, MAXYEAR)):
            for month in self.months or MONTHS:
                if (year, month) < (start.year, start.month):
                    continue
                length = monthrange(year, month)[1]
                first = start.day if (year, month) == (start.year, start.month) else 1
                days = (date(year, month, number) for number in range(first, length + 1))
                yield from (day for day in days if self._matches(day, length))

    def _matches(self, day: date, length: int) -> bool:
        number, weekday = day.day, day.isoweekday() % 7
        by_day = (
            self.days is None
            or number in self.days
            or number - length - 1 in self.days
            or any(number == _nearest_working_day(day, target, length) for target in self.nearest)
        )
        by_weekday = (
            self.weekdays is None
            or weekday in self.weekdays
            or (weekday, (number + 6) // 7) in self.nth
            or ((weekday, -1) in self.nth and number + 7 > length)
        )
        return by_day or by_weekday if self.either else by_day and by_weekday


def _nearest_working_day(in_month: date, target: int, length: int) -> int | None:
    target = target if target > 0 else length + 1 + target
    if not 1 <= target <= length:
        return None
    near = (target + step for step in (0, -1, 1, -2, 2))
    return next(day for day in near if 1 <= day <= length and in_month.replace(day=day).weekday() < SATURDAY)


class Once(_Trigger, frozen=True, tag="once"):
    at: int

    def after(self, instant: int) -> int:
        return self.at if instant < self.at else NEVER


class Adjusted(_Trigger, frozen=True, tag="adjusted"):
    """The slots of `base` from `start` to `end`, each put off by less than `jitter`.

    The delay comes from `seed` and the slot, so replicas agree on it. It never reaches the following slot.
    """

    base: Interval | Midnights | Cron | Once
    start: int = 0
    end: int = NEVER
    jitter: int = 0
    seed: int = 0

    def after(self, instant: int) -> int:
        slot = self.base.after(max(instant - self.jitter, self.start - 1))
        while slot <= self.end and slot < NEVER:
            if not self.jitter:
                return slot
            following = self.base.after(slot)
            room = min(self.jitter, following - slot, self.end - slot + 1)
            if (delayed := slot + digest(b"%d@%d" % (self.seed, slot)) % room) > instant:
                return delayed
            slot = following
        return NEVER


class Asked(_Trigger, frozen=True, tag="asked"):
    """A schedule object that is not data: a replica that holds it asks its `is_due`.

    `state` is a hash of the object's plain attributes, so that a deploy which changes them is noticed.
    """

    type: str
    state: int


type Timetable = Interval | Midnights | Cron | Once | Adjusted
type Trigger = Timetable | Asked
