"""How fast one thread calls `delay()`, and what a queued task costs Valkey."""

import time

from benchmarks.job import Figure, Figures, Job
from benchmarks.jobs.drain import VALKEY_CPU, drain
from benchmarks.trial import Trial

SEND_RATE = Figure("send", "tasks/s", more_is_better=True)
VALKEY_MEMORY = Figure("Valkey memory", "B/task")


def measure(trial: Trial) -> Figures:
    task = trial.producer()
    cpu_before, bytes_before = trial.valkey_cpu_seconds(), trial.valkey_bytes()
    began = time.perf_counter()
    for number in range(trial.size):
        task.delay(number)
    figures = {
        SEND_RATE: trial.size / (time.perf_counter() - began),
        VALKEY_CPU: (trial.valkey_cpu_seconds() - cpu_before) / trial.size * 1e6,
        VALKEY_MEMORY: (trial.valkey_bytes() - bytes_before) / trial.size,
    }
    # A send counts only if its task runs.
    drain(trial, "solo")
    return figures


JOBS = [Job("send", measure, size=3000)]
