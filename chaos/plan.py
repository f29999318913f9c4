"""What a run is to do. The seed fixes the tasks and the faults, though not how they interleave."""

from dataclasses import dataclass
from random import Random
from typing import Any

QUEUES = ("a", "b", "c")
PRIORITIES = (0, 0, 0, 5)
# Far below the bounds on dead letters, which would drop the evidence.
MOST_FAILURES = 2000
SLOW_TASKS_PER_FAULT = 8


@dataclass(frozen=True)
class Plan:
    tasks: int
    faults: int
    seed: int
    # One worker for each.
    pools: tuple[str, ...]
    topology: str
    transport: str
    lease_seconds: float
    # The kinds of fault to draw from.
    kinds: tuple[str, ...]
    # How long nothing may happen before the tasks that are left count as lost.
    patience_seconds: float

    def acks_early(self, number: int) -> bool:
        return number % 2 == 0

    def draw_task(self, number: int, chance: Random, now: float) -> tuple[str, dict[str, Any]]:
        """Its name, and the options for `send_task`."""
        kwargs: dict[str, Any] = {}
        options = {
            "task_id": str(number),
            "queue": chance.choice(QUEUES),
            "priority": chance.choice(PRIORITIES),
        }
        slow_share = min(SLOW_TASKS_PER_FAULT * max(self.faults, 1) / self.tasks, 0.05)
        if chance.random() < slow_share:
            outlasts_lease = chance.random() < 0.04
            kwargs["seconds"] = 1.5 * self.lease_seconds if outlasts_lease else chance.uniform(0.02, 0.4)
        if chance.random() < 0.03:
            kwargs["retries"] = chance.randint(1, 2)
        if chance.random() < min(MOST_FAILURES / self.tasks, 0.01):
            kwargs["fails"] = True
        if chance.random() < 0.05:
            options["countdown"] = countdown = chance.uniform(0, 2)
            kwargs["due"] = now + countdown
        return "early" if self.acks_early(number) else "late", options | {"kwargs": kwargs}
