"""Running a job's trials, with the contenders taking turns."""

import multiprocessing
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack

from benchmarks.job import Figure, Figures, Job
from benchmarks.trial import Trial

# For each figure and contender, one value per round.
type Samples = dict[Figure, dict[str, list[float]]]


def run_rounds(job: Job, worker_options: Sequence[str]) -> Samples:
    samples: Samples = defaultdict(lambda: defaultdict(list))
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["benchmarks.jobs", "celery.app.task", "redis"])
    for turn in range(job.rounds):
        first = turn % len(job.contenders)
        for contender in job.contenders[first:] + job.contenders[:first]:
            # A process each, so that no contender's imports, signals or pools reach the next.
            with ProcessPoolExecutor(1, context) as producer:
                figures = producer.submit(run_trial, job, contender, worker_options).result()
            for figure, value in figures.items():
                samples[figure][contender].append(value)
    return samples


def run_trial(job: Job, contender: str, worker_options: Sequence[str]) -> Figures:
    with ExitStack() as cleanup:
        try:
            return job.measure(Trial(cleanup, contender, job.size, worker_options))
        except Exception as error:
            error.add_note(f"In the job {job.name}, on {contender}.")
            raise
