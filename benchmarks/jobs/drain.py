"""How fast a worker empties a queue of tasks that do nothing."""

from functools import partial

from benchmarks.job import Figure, Figures, Job
from benchmarks.trial import POOLS, Trial

DRAIN_RATE = Figure("drain", "tasks/s", more_is_better=True)
VALKEY_CPU = Figure("Valkey CPU", "µs/task")


def drain(trial: Trial, pool: str = "prefork", log_level: str = "WARNING") -> Figures:
    """Run what is queued. The clock starts at the first task, so the worker's start is left out."""
    cpu_before = trial.valkey_cpu_seconds()
    trial.start_worker(pool, log_level)
    trial.wait_until_left(0)
    cpu_seconds = trial.valkey_cpu_seconds() - cpu_before
    trial.verify()
    seconds = max(trial.ledger.times) - min(trial.ledger.times)
    return {DRAIN_RATE: (trial.size - 1) / seconds, VALKEY_CPU: cpu_seconds / trial.size * 1e6}


def measure(trial: Trial, pool: str, acks_late: bool) -> Figures:
    trial.settings["task_acks_late"] = acks_late
    task = trial.producer()
    for number in range(trial.size):
        task.delay(number)
    return drain(trial, pool)


JOBS = [
    Job(f"drain-{pool}-{acks}", partial(measure, pool=pool, acks_late=acks == "late"), size=2000)
    for pool in POOLS
    for acks in ("early", "late")
]
