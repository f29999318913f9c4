"""How much a worker grows while many tasks wait for tomorrow."""

import psutil

from benchmarks.job import Figure, Figures, Job
from benchmarks.ledger import WrongRunsError
from benchmarks.trial import Trial

WORKER_GROWTH = Figure("worker growth", "MiB")
KEEPER_SIZE = Figure("keeper size", "MiB")
DAY_SECONDS = 24 * 60 * 60


def resident_mib(process: psutil.Process) -> float:
    return float(process.memory_info().rss) / 2**20


def measure(trial: Trial) -> Figures:
    task = trial.producer()
    *delayed, last = trial.start_warm_worker(task)
    worker = psutil.Process(trial.worker.pid)
    before = resident_mib(worker)
    for number in delayed:
        task.apply_async((number,), countdown=DAY_SECONDS)
    # Once this has run, the worker has seen all that was sent before it.
    task.delay(last)
    trial.wait_until_left(len(delayed))
    if any(trial.ledger.runs[number] for number in delayed):
        raise WrongRunsError("A task that is due tomorrow ran")
    figures = {WORKER_GROWTH: resident_mib(worker) - before}
    for child in worker.children(recursive=True):
        if "keeper" in " ".join(child.cmdline()):
            figures[KEEPER_SIZE] = resident_mib(child)
    return figures


# One round, because it is slow and its result hardly varies.
JOBS = [Job("memory", measure, size=50_000, rounds=1)]
