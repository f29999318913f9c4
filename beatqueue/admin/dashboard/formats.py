"""Values as the pages show them."""

import json
from datetime import UTC, datetime, timedelta
from typing import Any

from markupsafe import Markup

from beatqueue.phrases import counted, show_duration

NOTHING = "\N{EN DASH}"
_TONES = {
    **dict.fromkeys(("succeeded", "completed", "active"), "good"),
    **dict.fromkeys(("failed", "timed_out", "lost", "refused", "failing", "dead", "orphaned"), "bad"),
    **dict.fromkeys(("skipped", "missed", "paused", "retrying"), "warn"),
    **dict.fromkeys(("running", "sent", "claimed", "prefetched", "ready"), "busy"),
}


def number(value: float | None) -> str:
    if value is None:
        return NOTHING
    return f"{value:,.0f}" if value >= 10 or value == int(value) else f"{value:.2g}"


def duration(length: timedelta | None) -> str:
    return NOTHING if length is None else show_duration(length)


def milliseconds(value: float | None) -> str:
    if value is None:
        return NOTHING
    if value < 1000:
        return f"{number(value)}ms"
    return f"{round(value / 1000, 1):g}s" if value < 60_000 else duration(timedelta(milliseconds=value))


def size(value: int) -> str:
    return f"{value / 2**30:,.1f} GiB" if value >= 2**30 else f"{value / 2**20:,.1f} MiB"


def relative(moment: datetime | None) -> str:
    if moment is None:
        return NOTHING
    seconds = round((moment - datetime.now(UTC)).total_seconds())
    length = _rough(seconds)
    return _time(moment, "title", f"in {length}" if seconds > 0 else f"{length} ago" if seconds else "now")


def lasting(since: datetime) -> str:
    return _time(since, "title", f"for {_rough(max(round((datetime.now(UTC) - since).total_seconds()), 1))}")


def absolute(moment: datetime | None) -> str:
    return (
        NOTHING
        if moment is None
        else _time(moment, "text", f"{moment.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC")
    )


def _rough(seconds: int) -> str:
    """Past a few minutes, ticking seconds only distract."""
    return duration(timedelta(seconds=seconds if abs(seconds) < 300 else 60 * round(seconds / 60)))


def _time(moment: datetime, local: str, text: str) -> Markup:
    """The script puts the reader's own time where `local` says."""
    return Markup('<time datetime="{}" data-local="{}">{}</time>').format(moment.isoformat(), local, text)


def words(name: str) -> str:
    return name.replace("_", " ").replace("-", " ").capitalize()


def as_json(value: Any) -> str:
    return json.dumps(value, indent=2, ensure_ascii=False)


def tone(state: str) -> str:
    return _TONES.get(state, "plain")


FILTERS = {
    function.__name__: function
    for function in (
        number,
        duration,
        milliseconds,
        size,
        relative,
        lasting,
        absolute,
        words,
        as_json,
        tone,
        counted,
    )
}
