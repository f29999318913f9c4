"""Sending and draining on prefork, under the conditions that real apps have."""

import time
from collections.abc import Sequence
from functools import partial
from random import Random

from benchmarks.contenders import REDIS_PLUS
from benchmarks.job import Figures, Job
from benchmarks.jobs.drain import DRAIN_RATE, drain
from benchmarks.jobs.send import SEND_RATE
from benchmarks.proxy import slow_proxy
from benchmarks.trial import Trial

# Mostly quick tasks, with a few slow ones for them to get stuck behind.
MIXED_SECONDS = (0.0,) * 80 + (0.01,) * 18 + (0.2,) * 2


def measure(
    trial: Trial, payload_bytes: int = 0, seconds: Sequence[float] = (0,), log_level: str = "WARNING"
) -> Figures:
    task = trial.producer()
    random = Random(0)
    payload = random.randbytes(payload_bytes // 2).hex()
    durations = random.choices(seconds, k=trial.size)
    began = time.perf_counter()
    for number, duration in enumerate(durations):
        task.apply_async((number, duration, payload), queue=trial.queues[number % len(trial.queues)])
    send_rate = trial.size / (time.perf_counter() - began)
    return {SEND_RATE: send_rate, DRAIN_RATE: drain(trial, log_level=log_level)[DRAIN_RATE]}


def with_results(trial: Trial) -> Figures:
    trial.settings |= {"result_backend": trial.valkey.url, "task_ignore_result": False}
    return measure(trial)


def on_twenty_queues(trial: Trial) -> Figures:
    trial.queues = [f"queue{number}" for number in range(20)]
    return measure(trial)


def across_a_network(trial: Trial) -> Figures:
    port = trial.cleanup.enter_context(slow_proxy(trial.valkey.port, round_trip_seconds=0.001))
    trial.settings["broker_url"] = f"redis://127.0.0.1:{port}/0"
    return measure(trial)


load = partial(Job, on_request=(REDIS_PLUS,))

JOBS = [
    load("load-1kb", partial(measure, payload_bytes=1000), size=1500),
    load("load-100kb", partial(measure, payload_bytes=100_000), size=300),
    load("load-10ms-tasks", partial(measure, seconds=(0.01,)), size=200),
    load("load-mixed-tasks", partial(measure, seconds=MIXED_SECONDS), size=400),
    load("load-results", with_results, size=1000),
    load("load-info-logging", partial(measure, log_level="INFO"), size=1500),
    load("load-20-queues", on_twenty_queues, size=1500),
    load("load-1ms-latency", across_a_network, size=300),
]
