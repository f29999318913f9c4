"""Durations and times as people type them: the option types `DURATION`, `PAST` and `FUTURE`."""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any

import click

from beatqueue.durations import parse_duration

_DAYS_FROM_TODAY = {"yesterday": -1, "today": 0, "tomorrow": 1}


def parse_rate(text: str) -> tuple[int, timedelta]:
    """`100/m`, `5/10s` or `100 per minute`."""
    if found := re.fullmatch(r"(\d{1,9})\s*(?:/|per\s)\s*(.+)", text.strip().lower()):
        with suppress(ValueError):
            return int(found[1]), parse_duration(f"1{found[2]}" if found[2].isalpha() else found[2])
    raise ValueError(f"{text!r} is not a rate. Give a whole number and a period, as in 100/m or 5/10s.")


def parse_moment(text: str, now: datetime, direction: int) -> datetime:
    """A time with no offset is local. A bare duration counts from `now`: back if `direction` is -1."""
    words = " ".join(text.lower().split())
    if words == "now":
        return now
    if words in _DAYS_FROM_TODAY:
        day = now.astimezone().date() + timedelta(days=_DAYS_FROM_TODAY[words])
        return datetime.combine(day, datetime.min.time()).astimezone()
    if words.endswith(" ago"):
        words, direction = words.removesuffix(" ago"), -1
    elif words.startswith("in "):
        words, direction = words.removeprefix("in "), 1
    try:
        try:
            return now + direction * parse_duration(words)
        except ValueError:
            return datetime.fromisoformat(re.sub(r" ?(UTC|GMT|Z)$", "Z", words.upper())).astimezone(UTC)
    except ValueError, OverflowError:
        raise ValueError(
            f"{text!r} is not a time. Write it like 2030-01-31, '2030-01-31 14:00', "
            "2030-01-31T14:00Z, yesterday or, counting from now, 90s, 2h or '3 days'."
        ) from None


class Duration(click.ParamType[timedelta]):
    name = "duration"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> timedelta:
        try:
            return value if isinstance(value, timedelta) else parse_duration(value)
        except ValueError as error:
            self.fail(str(error), param, ctx)


class Moment(click.ParamType[datetime]):
    name = "time"

    def __init__(self, direction: int) -> None:
        self._direction = direction

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> datetime:
        if isinstance(value, datetime):
            return value
        try:
            return parse_moment(value, datetime.now(UTC), self._direction)
        except ValueError as error:
            self.fail(str(error), param, ctx)


DURATION = Duration()
PAST = Moment(-1)
FUTURE = Moment(1)
