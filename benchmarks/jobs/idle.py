"""The time from the call of `delay()` to the start of the task, on a worker with nothing else to do."""

import time
from functools import partial
from random import Random

from benchmarks.contenders import OURS, STOCK
from benchmarks.job import Figures, Job, percentiles
from benchmarks.trial import Trial


def measure(
    trial: Trial, longest_pause_seconds: float, producer: str | None = None, checked: bool = False
) -> Figures:
    task = trial.producer(producer, checked and trial.contender == OURS)
    random = Random(0)
    waits = []
    for number in trial.start_warm_worker(task):
        # Uneven pauses, so that sends cannot fall into step with a worker that polls.
        time.sleep(random.uniform(0, longest_pause_seconds))
        sent = time.time()
        task.delay(number)
        trial.wait_until_left(trial.size - number - 1)
        waits.append(trial.ledger.times[number] - sent)
    trial.verify()
    return percentiles("send to start", waits)


JOBS = [
    Job("idle", partial(measure, longest_pause_seconds=0.01), size=100),
    # Stock's producer wakes nobody, so the pauses must span the interval at which our worker looks.
    Job(
        "idle-stock-producer",
        partial(measure, longest_pause_seconds=0.1, producer=STOCK),
        size=50,
        contenders=(OURS, STOCK),
    ),
]
