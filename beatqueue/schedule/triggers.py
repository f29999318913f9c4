"""When a schedule fires, as data. Slots are a pure function of the trigger.

These structs are a stored format: add kinds and optional fields, and change none.
"""

from calendar import monthrange
from collections.abc import Iterator
from datetime import date, datetime, time, timedelta
from itertools import count
from zoneinfo import ZoneInfo

from msgspec import Struct

from beatqueue.schedule.wall_clock import every_showing, first_reached, local

A_LEAP_YEAR = 2000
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

    Day of month and weekday must both match. With fixed hours, a time that the clocks skip or repeat fires
    once; with every hour, the trigger follows elapsed time.
    """

    zone: str
    minutes: tuple[int, ...] | None = None
    hours: tuple[int, ...] | None = None
    days: tuple[int, ...] | None = None
    months: tuple[int, ...] | None = None
    weekdays: tuple[int, ...] | None = None

    def __post_init__(self) -> None:
        ZoneInfo(self.zone)
        fields = {"minutes": MINUTES, "hours": HOURS, "days": DAYS, "months": MONTHS, "weekdays": WEEKDAYS}
        for name, allowed in fields.items():
            values = getattr(self, name)
            if values is not None and (not values or list(values) != [v for v in allowed if v in values]):
                raise ValueError(f"{name} must be one or more of {allowed[0]} to {allowed[-1]}, in order")
        first_day = (self.days or DAYS)[0]
        if all(first_day > monthrange(A_LEAP_YEAR, month)[1] for month in self.months or MONTHS):
            raise ValueError(f"it would never run, as none of its months has a day {first_day}")

    def after(self, instant: int) -> int:
        now = local(instant, ZoneInfo(self.zone))
        if self.hours is not None:
            return next(slot for slot in map(first_reached, self._walls(now)) if slot > instant)
        # Times that have passed come again if the clocks are about to go back.
        showings = every_showing(now)
        repeats: list[int] = []
        for wall in self._walls(now - timedelta(microseconds=showings[-1] - showings[0])):
            showings = every_showing(wall)
            if showings and showings[0] > instant:
                break
            repeats += (slot for slot in showings if slot > instant)
        return min([showings[0], *repeats])

    def _walls(self, start: datetime) -> Iterator[datetime]:
        """The matching wall times from the minute of `start` on."""
        for day in self._dates(start.date()):
            earliest = (start.hour, start.minute) if day == start.date() else (0, 0)
            for hour in self.hours or HOURS:
                for minute in (self.minutes or MINUTES) if hour >= earliest[0] else ():
                    if (hour, minute) >= earliest:
                        yield datetime.combine(day, time(hour, minute), start.tzinfo)

    def _dates(self, start: date) -> Iterator[date]:
        for day in map(date.fromordinal, count(start.toordinal())):
            if (
                day.month in (self.months or MONTHS)
                and day.day in (self.days or DAYS)
                and day.isoweekday() % 7 in (self.weekdays or WEEKDAYS)
            ):
                yield day


class Asked(_Trigger, frozen=True, tag="asked"):
    """A schedule object that is not data: a replica that holds it asks its `is_due`.

    `state` is a hash of the object's plain attributes, so that a deploy which changes them is noticed.
    """

    type: str
    state: int


type Timetable = Interval | Midnights | Cron
type Trigger = Timetable | Asked
