"""Values as a terminal should show them."""

from datetime import datetime, timedelta

_UNITS = (("d", 86400), ("h", 3600), ("m", 60), ("s", 1))


def printable(text: str) -> str:
    """Line breaks, escape sequences and other control characters are spelt out, so they do nothing."""
    if text.isprintable():
        return text
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def show(value: object) -> str:
    match value:
        case None:
            return "-"
        case bool():
            return "yes" if value else "no"
        case int():
            return f"{value:,}"
        case datetime():
            return value.astimezone().isoformat(" ", "seconds")
        case timedelta():
            return show_duration(value)
        case list() | tuple():
            return ", ".join(map(show, value)) or "-"
    return printable(str(value))


def show_duration(duration: timedelta) -> str:
    """Its two largest units, such as `3h 5m`."""
    seconds = abs(duration.total_seconds())
    if 1 < seconds < 10:
        return f"{round(seconds, 1):g}s"
    if 0 < seconds < 1:
        return f"{seconds * 1000:.0f}ms"
    left = round(seconds)
    parts: list[tuple[int, str]] = []
    for unit, size in _UNITS:
        count, left = divmod(left, size)
        if count or parts:
            parts.append((count, unit))
    return " ".join(f"{count}{unit}" for count, unit in parts[:2] if count) or "0s"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
