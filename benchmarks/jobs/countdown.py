"""How long after its due time a delayed task starts."""

import time
from datetime import UTC, datetime
from random import Random

from benchmarks.job import Figure, Figures, Job, percentiles
from benchmarks.trial import Trial

STARTED_EARLY = Figure("started early", "tasks")
SHORTEST_DELAY_SECONDS = 1.0
SECONDS_PER_TASK = 0.007


def measure(trial: Trial) -> Figures:
    task = trial.producer()
    random = Random(0)
    due = {}
    for number in trial.start_warm_worker(task):
        delay = SHORTEST_DELAY_SECONDS + random.uniform(0, trial.size * SECONDS_PER_TASK)
        # Celery turns a countdown into an ETA. Passing the ETA tells us the exact due time.
        eta = datetime.fromtimestamp(time.time() + delay, UTC)
        task.apply_async((number,), eta=eta)
        due[number] = eta.timestamp()
    trial.wait_until_left(0)
    trial.verify()
    lateness = [trial.ledger.times[number] - moment for number, moment in due.items()]
    return percentiles("lateness", lateness) | {STARTED_EARLY: sum(late < 0 for late in lateness)}


JOBS = [Job("countdown", measure, size=200)]
