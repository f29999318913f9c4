"""A counter that starts again in a forked child. The SDK's would report the parent's count a second time."""

import os
import threading
from collections import Counter
from collections.abc import Mapping
from functools import partial

from opentelemetry.metrics import Meter, Observation

type Counts = Counter[tuple[tuple[str, str], ...]]


class Tally:
    def __init__(self, name: str, unit: str, description: str) -> None:
        self._name, self._unit, self._description = name, unit, description
        # A provider that has been replaced keeps what was counted in its time, and no more.
        self._by_meter: dict[Meter, Counts] = {}
        self._counts: Counts = Counter()
        self._reset()
        os.register_at_fork(after_in_child=self._reset)

    def add(self, labels: Mapping[str, str], number: int = 1) -> None:
        series = tuple(labels.items())
        with self._lock:
            self._counts[series] += number

    def report_to(self, meter: Meter) -> None:
        if meter not in self._by_meter:
            observe = partial(_observe, self._by_meter.setdefault(meter, Counter()))
            meter.create_observable_counter(self._name, [observe], self._unit, self._description)
        self._counts = self._by_meter[meter]

    def _reset(self) -> None:
        # A signal handler may count while the code that it interrupted is counting.
        self._lock = threading.RLock()
        for counts in self._by_meter.values():
            counts.clear()


def _observe(counts: Counts, _: object) -> list[Observation]:
    return [Observation(number, dict(series)) for series, number in counts.copy().items()]
