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

# For each worker of this process, or of the one that it was forked from: whether it waits for now.
workers: dict[object, Callable[[], bool]] = {}


def install() -> None:
    Server.is_patient = staticmethod(_is_patient)
    Publisher.may_overfill = staticmethod(_may_overfill)


def is_stopping() -> bool:
    return _is_set("should_stop") or _is_set("should_terminate")


def _is_set(flag: str) -> bool:
    # Not imported, as producers have no use for the worker's modules.
    exit_code = getattr(sys.modules["celery.worker.state"], flag)
    return exit_code is not None and exit_code is not False


def _in_worker() -> bool:
    if workers:
        return bool(current_process().name != "Beat")
    # A child that was spawned, not forked, inherits nothing but its environment.
    return "PoolWorker" in current_process().name and "FORKED_BY_MULTIPROCESSING" in os.environ


def _is_patient() -> bool:
    return _in_worker() and not _is_set("should_terminate") and all(waits() for waits in workers.values())


def _may_overfill() -> bool:
    """Called once for each send."""
    if not _in_worker():
        return False
    if not current_task:
        return True
    request = current_task.request
    request.beatqueue_sends = sends = getattr(request, "beatqueue_sends", 0) + 1
    return bool(sends <= MAX_SENDS_PER_TASK_WHEN_FULL)
