"""Column charts, as the numbers that a template draws."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import batched
from typing import NamedTuple

from beatqueue.admin.dashboard import formats
from beatqueue.queues.records import Throughput
from beatqueue.schedule.views import Run

COLUMNS = 60
HEIGHT = 100
# So that one failure still shows beside a thousand.
LEAST_HEIGHT = 2
_ROUND_SECONDS = (2, 10, 30, 60, 120, 300, 600, 1800, 3600, 7200, 21600, 43200, 86400)


class Block(NamedTuple):
    tone: str
    top: float
    height: float


class Column(NamedTuple):
    at: datetime
    label: str
    blocks: list[Block]


@dataclass(frozen=True)
class Chart:
    columns: list[Column]
    # The labels of the top and the middle line.
    ticks: tuple[str, str]
    is_empty: bool


type Stack = tuple[datetime, str, Mapping[str, float]]


def of_ends(throughput: Sequence[Throughput], tones: Mapping[str, str]) -> Chart:
    """`tones` names the ends to draw. Heights are per minute, however many minutes a column spans."""
    by_minute = defaultdict[datetime, Counter[str]](Counter)
    for queue in throughput:
        for start, ends in queue.minutes:
            for end in tones:
                by_minute[start][end] += getattr(ends, end)
    stacks = []
    for span in _spans(by_minute):
        totals = sum((by_minute[start] for start in span), Counter[str]())
        label = ", ".join(f"{totals[end]:,} {end}" for end in tones)
        stacks.append((span[0], label, {tone: totals[end] / len(span) for end, tone in tones.items()}))
    return _chart(stacks, _round_up, formats.number)


def of_ages(ages: Mapping[datetime, Mapping[str, timedelta]]) -> Chart:
    stacks = []
    for span in _spans(ages):
        waits = ((age, queue) for start in span for queue, age in ages[start].items())
        age, queue = max(waits, default=(timedelta(), ""))
        label = f"{formats.duration(age)} in {queue}" if age else "no wait seen"
        stacks.append((span[0], label, {"wait": age.total_seconds()}))
    return _chart(stacks, _round_up_seconds, lambda seconds: formats.duration(timedelta(seconds=seconds)))


def of_durations(runs: Iterable[Run]) -> Chart:
    """`runs` are newest first."""
    stacks = [
        (
            run.scheduled_at,
            f"{run.outcome} in {formats.milliseconds(length)}",
            {formats.tone(run.outcome): length},
        )
        for run in runs
        if (length := run.duration_ms) is not None
    ]
    return _chart(stacks[::-1], _round_up, formats.milliseconds)


def _spans(minutes: Iterable[datetime]) -> Iterable[tuple[datetime, ...]]:
    ordered = sorted(minutes)
    return batched(ordered, max(math.ceil(len(ordered) / COLUMNS), 1), strict=False)


def _chart(
    stacks: Sequence[Stack], round_up: Callable[[float], float], show: Callable[[float], str]
) -> Chart:
    tallest = max((sum(parts.values()) for _, _, parts in stacks), default=0)
    ceiling, columns = round_up(tallest), []
    for at, label, parts in stacks:
        top, blocks = float(HEIGHT), []
        for tone, value in parts.items():
            if value:
                height = round(max(HEIGHT * value / ceiling, LEAST_HEIGHT), 1)
                blocks.append(Block(tone, top := round(top - height, 1), height))
        columns.append(Column(at, label, blocks))
    return Chart(columns, (show(ceiling), show(ceiling / 2)), is_empty=not tallest)


def _round_up(value: float) -> float:
    power: float = 10 ** math.floor(math.log10(max(value, 2)))
    return next(step * power for step in (2, 4, 6, 8, 10) if step * power >= value)


def _round_up_seconds(value: float) -> float:
    return next((step for step in _ROUND_SECONDS if step >= value), 86400 * math.ceil(value / 86400))
