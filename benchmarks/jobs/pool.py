"""`beatqueue:Pool` beside stock's prefork, each with two processes."""

from collections.abc import Callable
from functools import partial

from benchmarks.app import ASYNC_SETTING
from benchmarks.contenders import OURS, STOCK
from benchmarks.job import Figures, Job
from benchmarks.jobs import idle
from benchmarks.jobs.drain import DRAIN_RATE, drain
from benchmarks.trial import Trial

WAIT_SECONDS = 0.1
# As many as two children of the pool run at once.
GREENLETS = 2000


def measure(
    trial: Trial, seconds: float = 0, pool: str = "prefork", log_level: str = "WARNING", results: bool = False
) -> Figures:
    if results:
        trial.settings |= {"result_backend": trial.valkey.url, "task_ignore_result": False}
    task = trial.producer()
    for number in range(trial.size):
        task.delay(number, seconds)
    return {DRAIN_RATE: drain(trial, pool, log_level)[DRAIN_RATE]}


def waiting(trial: Trial) -> Figures:
    """Stock cannot run `async def`, so it gets gevent."""
    if trial.contender == OURS:
        trial.settings[ASYNC_SETTING] = True
        return measure(trial, WAIT_SECONDS)
    trial.worker_options = ["-c", str(GREENLETS), *trial.worker_options]
    return measure(trial, WAIT_SECONDS, pool="gevent")


def on_the_pool(job: Callable[[Trial], Figures], trial: Trial) -> Figures:
    trial.choose_our_pool()
    return job(trial)


def pool_job(name: str, job: Callable[[Trial], Figures], size: int) -> Job:
    return Job(f"pool-{name}", partial(on_the_pool, job), size, contenders=(OURS, STOCK))


JOBS = [
    pool_job("results", partial(measure, results=True), size=3000),
    pool_job("info-logging", partial(measure, log_level="INFO"), size=4000),
    pool_job("10ms-tasks", partial(measure, seconds=0.01), size=300),
    pool_job("idle", partial(idle.measure, longest_pause_seconds=0.01), size=100),
    pool_job("idle-checked", partial(idle.measure, longest_pause_seconds=0.01, checked=True), size=100),
    pool_job("async", waiting, size=10_000),
]
