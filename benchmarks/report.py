"""The table of medians, spreads and ratios."""

import os
import platform
import subprocess
from collections.abc import Iterator, Sequence
from importlib.metadata import version
from statistics import median

from benchmarks.contenders import OURS
from benchmarks.job import Figure
from benchmarks.rounds import Samples

ABSENT = "-"
LEGEND = f"Medians ± half the range of the rounds. A ratio above 1x means that {OURS} is better."


class Report:
    """Columns have fixed widths, so that each row can be printed as soon as it is measured."""

    def __init__(self, contenders: Sequence[str], markdown: bool) -> None:
        self._contenders = contenders
        self._peers = [name for name in contenders if name != OURS] if OURS in contenders else []
        self._markdown = markdown

    def head(self) -> Iterator[str]:
        yield from (describe_machine(), LEGEND, "")
        yield self._line("Job", "Figure", [*self._contenders, *(f"vs {peer}" for peer in self._peers)])
        if self._markdown:
            yield self._line("---", "---", ["---:"] * (len(self._contenders) + len(self._peers)))

    def rows(self, job: str, samples: Samples) -> Iterator[str]:
        for figure, values in samples.items():
            cells = [summary(values.get(name)) for name in self._contenders]
            cells += [ratio(figure, values.get(OURS), values.get(peer)) for peer in self._peers]
            yield self._line(job, f"{figure.name}, {figure.unit}", cells)

    def _line(self, job: str, figure: str, cells: list[str]) -> str:
        padded = [job.ljust(19), figure.ljust(21), *(cell.rjust(13) for cell in cells)]
        return f"| {' | '.join(padded)} |" if self._markdown else " ".join(padded)


def summary(values: list[float] | None) -> str:
    if not values:
        return ABSENT
    middle = median(values)
    text = f"{middle:,.0f}" if abs(middle) >= 100 else f"{middle:.3g}"
    if max(values) == min(values):
        return text
    half_range = (max(values) - min(values)) / 2
    return f"{text} ±{half_range / abs(middle):.0%}" if middle else f"{text} ±{half_range:.3g}"


def ratio(figure: Figure, ours: list[float] | None, theirs: list[float] | None) -> str:
    if not ours or not theirs or min(median(ours), median(theirs)) <= 0:
        return ABSENT
    times = median(ours) / median(theirs)
    return f"{times if figure.more_is_better else 1 / times:,.2f}x"


def describe_machine() -> str:
    server = subprocess.check_output(["valkey-server", "--version"], text=True)
    return (
        f"{os.process_cpu_count()} {platform.machine()} cores, Python {platform.python_version()}, "
        f"Celery {version('celery')}, Valkey {server.partition(' v=')[2].split()[0]} on loopback with AOF on."
    )
