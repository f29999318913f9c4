"""Durations as people type them."""

import re
from datetime import timedelta

_SECONDS_IN = {
    name: seconds
    for seconds, names in {
        0.001: "ms msec msecs millisecond milliseconds",
        1: "s sec secs second seconds",
        60: "m min mins minute minutes",
        3600: "h hr hrs hour hours",
        86400: "d day days",
        604800: "w wk wks week weeks",
    }.items()
    for name in names.split()
}
_PART = re.compile(r"(\d+(?:\.\d+)?|\.\d+|an?(?=\s))\s*([a-z]+)(?:[\s,]|\band\b)*")
_LONGEST_TEXT = 100


def parse_duration(text: str) -> timedelta:
    """A bare number is refused, as `7` may mean seconds or days."""
    words = text.strip().lower()
    if words == "0":
        return timedelta()
    parts = _PART.findall(words) if len(words) <= _LONGEST_TEXT else []
    if not parts or _PART.sub("", words) or any(unit not in _SECONDS_IN for _, unit in parts):
        raise ValueError(f"{text!r} is not a duration. Give it a unit, as in 90s, 15m, 1h30m or '2 days'.")
    try:
        return timedelta(
            seconds=sum((1 if n[0] == "a" else float(n)) * _SECONDS_IN[unit] for n, unit in parts)
        )
    except OverflowError:
        raise ValueError(f"{text!r} is too long a duration.") from None
