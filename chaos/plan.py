"""What a run is to do. The seed fixes the tasks and the faults, though not how they interleave."""

from dataclasses import dataclass
from math import ceil
from random import Random
from typing import Any

from beatqueue.transport.transport import TRANSPORT_PATH

QUEUES = ("a", "b", "c")
PRIORITIES = (0, 0, 0, 5)
# Far below the bounds on dead letters, which would drop the evidence.
MOST_FAILURES = 2000
SLOW_TASKS_PER_FAULT = 8
# Tasks under a limit come in bursts with one key, which would exceed it if nothing held them back.
CONCURRENCY_LIMIT = 2
LIMIT_KEYS = 3
BURST_SIZE = 12
BURST_EVERY = 400
LIMITED_SECONDS = 0.015
TASKS_PER_TRANSACTION = 100
MOST_CALLS_PER_TRANSACTION = 3
FIRST_OUTBOX_NUMBER = 1_000_000_000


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

    @property
    def transactions(self) -> int:
        """How many use the outbox. On another transport it does not promise to send once."""
        return ceil(self.tasks / TASKS_PER_TRANSACTION) if self.transport == TRANSPORT_PATH else 0

    def acks_early(self, number: int) -> bool:
        return number % 2 == 0

    def limit_key(self, number: int) -> int | None:
        burst, place = divmod(number, BURST_EVERY)
        is_limited = place < BURST_SIZE and number < FIRST_OUTBOX_NUMBER and self.transport == TRANSPORT_PATH
        return burst % LIMIT_KEYS if is_limited else None

    def draw_outbox_numbers(self, transaction: int, chance: Random) -> range:
        """All acknowledge early, so that a second start can only come of a second send."""
        first = FIRST_OUTBOX_NUMBER + 2 * MOST_CALLS_PER_TRANSACTION * transaction
        return range(first, first + 2 * chance.randint(1, MOST_CALLS_PER_TRANSACTION), 2)

    def draw_task(self, number: int, chance: Random, now: float) -> tuple[str, dict[str, Any]]:
        """Its name, and the options for sending it."""
        kwargs: dict[str, Any] = {}
        options = {
            "task_id": str(number),
            "queue": chance.choice(QUEUES),
            "priority": chance.choice(PRIORITIES),
        }
        slow_share = min(SLOW_TASKS_PER_FAULT * max(self.faults, 1) / self.tasks, 0.05)
        name = "early" if self.acks_early(number) else "late"
        if (key := self.limit_key(number)) is not None:
            name, kwargs = f"limited-{name}", {"key": key, "seconds": LIMITED_SECONDS}
            # So that faults often find a place taken.
            slow_share *= 3
            if self.topology == "cluster":
                # There a limit holds only within a queue.
                options["queue"] = QUEUES[key % len(QUEUES)]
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
        return name, options | {"kwargs": kwargs}
