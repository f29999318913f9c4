"""A worker's processes wait for the broker, and may write to a full one. All others fail fast."""

import os
import sys
from collections.abc import Callable

from billiard.process import current_process
from celery import current_task

from beatqueue.broker.server import Server
from beatqueue.transport.publishing import Publisher

# Enough for any retry or canvas step. A task that floods a full server is refused like any producer.
MAX_SENDS_PER_TASK_WHEN_FULL = 1000

# For each worker of this process, or of the one that it was forked from: whether it waits.
workers: dict[object, Callable[[], bool]] = {}


def install() -> None:
    Server.is_patient = staticmethod(_is_patient)
    Publisher.may_overfill = staticmethod(_may_overfill)


def is_stopping() -> bool:
    # Not imported, as producers have no use for the worker's modules.
    state = sys.modules["celery.worker.state"]
    stop, terminate = state.should_stop, state.should_terminate
    # Each holds an exit code, which may be 0.
    return not ((stop is None or stop is False) and (terminate is None or terminate is False))


def _in_worker() -> bool:
    if workers:
        return bool(current_process().name != "Beat")
    # A child that was spawned, not forked, inherits nothing but its environment.
    return "PoolWorker" in current_process().name and "FORKED_BY_MULTIPROCESSING" in os.environ


def _is_patient() -> bool:
    return _in_worker() and not is_stopping() and all(waits() for waits in workers.values())


def _may_overfill() -> bool:
    return _in_worker() and not (
        current_task and len(current_task.request.children) >= MAX_SENDS_PER_TASK_WHEN_FULL
    )
