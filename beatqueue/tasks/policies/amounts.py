"""Durations, counts and rates, as people write them in `@task(...)`."""

import re
from datetime import timedelta
from typing import Any

from beatqueue.broker import limits
from beatqueue.broker.dead_letters import MAX_KEEP_COUNT, MAX_KEEP_DAYS, Keep
from beatqueue.broker.locks import MAX_SECONDS
from beatqueue.durations import parse_duration

_RATE = re.compile(r"\s*(\d+)\s*(?:/|per\b)\s*(.+)", re.IGNORECASE)
_MIN_SECONDS = 0.001


def seconds(option: str, given: Any, most: float = MAX_SECONDS) -> float:
    value = given
    if isinstance(value, str):
        try:
            value = parse_duration(value)
        except ValueError:
            value = None
    value = value.total_seconds() if isinstance(value, timedelta) else value
    if type(value) not in (int, float) or not _MIN_SECONDS <= value <= most:
        raise ValueError(
            f"@task({option}=...) takes seconds, a timedelta or text such as '5m', "
            f"from 1 ms to {most / 86400:.0f} days, not {given!r}"
        )
    return float(value)


def count(option: str, given: Any, most: int) -> int:
    if type(given) is not int or not 1 <= given <= most:
        raise ValueError(f"@task({option}=...) takes a whole number from 1 to {most:,}, not {given!r}")
    return given


def rate(given: Any) -> tuple[int, float]:
    if isinstance(given, str) and (match := _RATE.fullmatch(given)):
        given = int(match[1]), match[2] if match[2][0].isdigit() else f"1{match[2]}"
    if not (isinstance(given, list | tuple) and len(given) == 2):
        raise ValueError(f"@task(rate=...) takes text such as '100/m', or (count, period), not {given!r}")
    return count("rate", given[0], limits.MAX_RATE_COUNT), seconds("rate", given[1])


def keep(option: str, given: Any) -> Keep | None:
    """A count, an age, or both."""
    if given is None:
        return None
    most_seconds = MAX_KEEP_DAYS * 86400
    if isinstance(given, list | tuple) and len(given) == 2:
        return Keep(count(option, given[0], MAX_KEEP_COUNT), seconds(option, given[1], most_seconds))
    if isinstance(given, timedelta) or (isinstance(given, str) and not given.strip().isdigit()):
        return Keep(seconds=seconds(option, given, most_seconds))
    if type(given) is not int or not 1 <= given <= MAX_KEEP_COUNT:
        raise ValueError(
            f"@task({option}=...) takes a count from 1 to {MAX_KEEP_COUNT:,}, an age as a timedelta or as "
            f"text such as '7d', or (count, age), not {given!r}"
        )
    return Keep(most=given)
