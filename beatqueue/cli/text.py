"""Values as a terminal should show them."""

from datetime import datetime, timedelta

from beatqueue.phrases import counted, show_duration

__all__ = ["counted", "printable", "show", "show_duration"]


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
