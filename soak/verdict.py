"""Whether each measure has levelled off, judged by the middle of the run against its end."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from statistics import median, quantiles

from beatqueue.broker import counts, dead_letters, revokes, run_reports
from soak.sampling import Sample

# As shares of the run. What comes before the middle is warm-up.
MIDDLE, END = (0.4, 0.6), (0.8, 1.0)
MIB = 1024 * 1024
# Growth that counts as noise, by measure.
SLACK = {
    "memory": MIB,
    "files": 2,
    "threads": 1,
    "processes": 0,
    "connections": 3,
    "channels": 20,
    "scripts": 5,
    "keys": 10,
    "entries": 10,
    "rows": 2,
}
# Results and other short-lived keys come and go with the load.
SLACK_SHARE = 0.05

# Three kinds of end on each of two queues, and the minute itself.
COUNTS_PER_MINUTE = 7
# Stores that may take longer than a run to fill: the most keys, and the most entries in each.
BOUNDS: dict[str, tuple[int | None, int]] = {
    "key dead:": (None, dead_letters.KEEP_COUNT),
    "key letters:": (None, 2 * dead_letters.KEEP_COUNT),
    "key counts:": (counts.MINUTES_KEPT, COUNTS_PER_MINUTE),
    "key ages": (1, counts.MINUTES_KEPT),
    "key revoked": (1, revokes.KEEP_COUNT),
    "key senders": (1, 10_000),
    "key reports:": (1, run_reports.MOST_KEPT["most"]),
}
# What ended since the last sweep is not trimmed yet.
OVERSHOOT = 1.05
# It is bounded by an age in days, which no run reaches.
HISTORY = "table beatqueue_runs/rows"


class State(StrEnum):
    LEVEL = "level"
    FILLING = "filling a bounded store"
    GROWING = "GROWING"
    OVER = "OVER ITS BOUND"


@dataclass(frozen=True)
class Finding:
    measure: str
    middle: float
    end: float
    state: State

    @property
    def passed(self) -> bool:
        return self.state in (State.LEVEL, State.FILLING)


def judge(samples: Sequence[Sample]) -> list[Finding]:
    samples = [_less_bounded_stores(sample) for sample in samples]
    measures = {measure for sample in samples for measure in sample}
    return [_judge(samples, measure) for measure in sorted(measures) if measure.rpartition("/")[2] in SLACK]


def _less_bounded_stores(sample: Sample) -> Sample:
    """Valkey's totals must level off once the stores that are judged by their bounds are taken out."""
    rest = dict(sample)
    for total, part in (("keys", "keys"), ("memory", "bytes")):
        rest[f"valkey/{total}"] -= sum(sample.get(f"{store}/{part}", 0) for store in BOUNDS)
    return rest


def _judge(samples: Sequence[Sample], measure: str) -> Finding:
    subject, _, unit = measure.rpartition("/")
    middle, end = (
        [sample.get(measure, 0) for sample in samples[int(a * len(samples)) : int(b * len(samples))]]
        for a, b in (MIDDLE, END)
    )
    slack = SLACK[unit] if unit == "memory" else max(SLACK[unit], SLACK_SHARE * median(middle))
    # Quartiles, so that neither a spike nor a dip after a fault decides.
    grows = quantiles(end)[0] - quantiles(middle)[-1] > slack
    state = State.GROWING if grows else State.LEVEL
    if (room := _room(samples[-1], subject, unit)) is not None and median(end) > room * OVERSHOOT:
        state = State.OVER
    elif grows and (measure == HISTORY or room is not None):
        state = State.FILLING
    return Finding(measure, median(middle), median(end), state)


def _room(sample: Sample, subject: str, unit: str) -> float | None:
    if subject not in BOUNDS:
        return None
    most_keys, most_entries = BOUNDS[subject]
    return most_keys if unit == "keys" else most_entries * max(sample.get(f"{subject}/keys", 0), 1)
