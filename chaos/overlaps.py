"""When tasks under a concurrency limit really ran, and which of them ran over it."""

import json
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple


class Span(NamedTuple):
    """One run. Times are monotonic, which all of a machine's processes share."""

    number: int
    key: int
    worker: str
    start: float
    end: float


class Absence(NamedTuple):
    """A time in which a worker may rightly have been taken for dead, and its places given away."""

    worker: str
    start: float
    end: float

    def excuses(self, span: Span) -> bool:
        return self.worker == span.worker and self.start <= span.end and span.start <= self.end


@contextmanager
def timed(path: str, number: int, key: int, worker: str) -> Iterator[None]:
    """A run that is killed leaves no span."""
    start = time.monotonic()
    try:
        yield
    finally:
        line = json.dumps(Span(number, key, worker, start, time.monotonic()))
        with Path(path).open("ab", buffering=0) as file:
            file.write(f"{line}\n".encode())


def read_spans(path: Path) -> list[Span]:
    return [Span(*json.loads(line)) for line in path.read_text().splitlines()] if path.exists() else []


def unexcused(spans: Iterable[Span], absences: Sequence[Absence]) -> list[Span]:
    return [span for span in spans if not any(absence.excuses(span) for absence in absences)]


def crowds(spans: Iterable[Span]) -> Iterator[tuple[int, int]]:
    """Each run's task, and how many of its key were running once it had started."""
    ends: defaultdict[int, list[float]] = defaultdict(list)
    for span in sorted(spans, key=lambda span: span.start):
        ends[span.key] = [*(end for end in ends[span.key] if end > span.start), span.end]
        yield span.number, len(ends[span.key])
