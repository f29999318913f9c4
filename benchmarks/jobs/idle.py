"""The time from the call of `delay()` to the start of the task, on a worker with nothing else to do."""

import time
from functools import partial
from random import Random

from benchmarks.contenders import OURS, STOCK
from benchmarks.job import Figures, Job, percentiles
from benchmarks.trial import Trial

LONGEST_PAUSE_SECONDS = 0.01


def measure(trial: Trial, producer: str | None = None) -> Figures:
    task = trial.producer(producer)
    random = Random(0)
    waits = []
    for number in trial.start_warm_worker(task):
        # Uneven pauses, so that sends cannot fall into step with a worker that polls.
        time.sleep(random.uniform(0, LONGEST_PAUSE_SECONDS))
        sent = time.time()
        task.delay(number)
        trial.wait_until_left(trial.size - number - 1)
        waits.append(trial.ledger.times[number] - sent)
    trial.verify()
    return percentiles("send to start", waits)


JOBS = [
    Job("idle", measure, size=100),
    Job("idle-stock-producer", partial(measure, producer=STOCK), size=100, contenders=(OURS, STOCK)),
]
