"""What a job is, and what it measures."""

from collections.abc import Callable
from dataclasses import dataclass
from statistics import quantiles

from benchmarks.contenders import CONTENDERS
from benchmarks.trial import Trial


@dataclass(frozen=True)
class Figure:
    name: str
    unit: str
    more_is_better: bool = False


type Figures = dict[Figure, float]


@dataclass(frozen=True)
class Job:
    """`size` is a number of tasks. `contenders` can all run it; those `on_request` do so only when named."""

    name: str
    measure: Callable[[Trial], Figures]
    size: int
    contenders: tuple[str, ...] = tuple(CONTENDERS)
    on_request: tuple[str, ...] = ()
    rounds: int = 3

    def choose(self, named: tuple[str, ...]) -> tuple[str, ...]:
        if named:
            return tuple(name for name in self.contenders if name in named)
        return tuple(name for name in self.contenders if name not in self.on_request)


def percentiles(name: str, seconds: list[float]) -> Figures:
    cuts = quantiles(seconds, n=100, method="inclusive")
    return {Figure(f"{name} p{rank}", "ms"): cuts[rank - 1] * 1000 for rank in (50, 99)}
