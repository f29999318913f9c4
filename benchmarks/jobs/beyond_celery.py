"""`beatqueue.Celery` with a checked task, and `beatqueue:Pool`, beside other job systems."""

import time
from functools import partial

from benchmarks.contenders import BULLMQ, DRAMATIQ, OURS, STOCK
from benchmarks.job import Figures, Job
from benchmarks.jobs.drain import DRAIN_RATE, drain
from benchmarks.jobs.send import SEND_RATE
from benchmarks.peers import PEERS
from benchmarks.trial import Trial


def fill(trial: Trial, bulk: bool) -> float:
    """Queue every task, and return the seconds that it took."""
    if trial.contender in PEERS:
        return trial.fill_peer("bulk" if bulk else "send")
    task = trial.producer(checked=trial.contender == OURS)
    began = time.perf_counter()
    if bulk and trial.contender == OURS:
        task.delay_many((number,) for number in range(trial.size))
    else:
        for number in range(trial.size):
            task.delay(number)
    return time.perf_counter() - began


def measure_send(trial: Trial, bulk: bool) -> Figures:
    seconds = fill(trial, bulk)
    # A send counts only if its task runs.
    drain(trial, "solo")
    return {SEND_RATE: trial.size / seconds}


def measure_drain(trial: Trial) -> Figures:
    trial.choose_our_pool()
    fill(trial, bulk=True)
    return {DRAIN_RATE: drain(trial)[DRAIN_RATE]}


EVERYONE = (OURS, STOCK, DRAMATIQ, BULLMQ)

JOBS = [
    Job("send-checked", partial(measure_send, bulk=False), size=6000, contenders=EVERYONE),
    Job("send-bulk", partial(measure_send, bulk=True), size=20_000, contenders=(OURS, BULLMQ)),
    Job("drain-peers", measure_drain, size=30_000, contenders=EVERYONE, on_request=(STOCK,)),
]
