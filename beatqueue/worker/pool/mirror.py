"""Puts what the children hold into the parent's worker state, so that Celery's own commands see it."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from celery.worker import state

from beatqueue.broker.journal import RING_ENTRIES, Progress
from beatqueue.broker.leases import serial_of
from beatqueue.worker.pool.child_process import ChildProcess
from beatqueue.worker.pool.remains import adopt
from beatqueue.worker.pool.supervisor import Supervisor


@contextmanager
def mirrored(consumer: Any, supervisor: Supervisor, main_threads_only: bool) -> Iterator[None]:
    """It is read from the server, so that children pay nothing for it until somebody asks."""
    requests: list[Any] = []
    for child in supervisor.children:
        running = supervisor.seen_running[child.pid] = child.seat.running
        if running or not main_threads_only:
            tokens = child.holder.leases.tokens()
            wanted = [token for token in tokens if not main_threads_only or serial_of(token) == running]
            requests += _mirror(consumer, child, wanted)
    try:
        yield
    finally:
        supervisor.seen_running.clear()
        for request in requests:
            state.task_ready(request)


def _mirror(consumer: Any, child: ChildProcess, tokens: list[str]) -> Iterator[Any]:
    for token in tokens:
        serial = serial_of(token)
        progress = child.seat.journal.progress(serial)
        if progress is Progress.DONE or (delivery := adopt(consumer, child, token)) is None:
            continue
        request = delivery.request
        state.task_reserved(request)
        if progress is Progress.WAITING:
            request.worker_pid = None
        else:
            request.time_start = time.time() - time.monotonic() + child.seat.starts[serial % RING_ENTRIES]
            state.active_requests.add(request)
        yield request
