"""Gives `--autoscale` a measure of load. Celery's own counts requests in the parent, which has none."""

from typing import Any

from beatqueue.broker.census import count_ready
from beatqueue.broker.server import Server
from beatqueue.worker.pool.supervisor import Supervisor

MEASURE_EVERY_SECONDS = 0.25


class Scaling:
    def __init__(self, worker: Any, supervisor: Supervisor, server: Server) -> None:
        self._scaler = getattr(worker, "autoscaler", None)
        self._supervisor = supervisor
        self._server = server
        self._measure_at = 0.0
        self._load = 0
        if self._scaler is not None:
            kind = type(self._scaler)
            self._scaler.__class__ = type(kind.__name__, (kind,), {"qty": property(lambda _: self._load)})

    def step(self, now: float, queues: list[str], broadcasts: int) -> None:
        if self._scaler is None or now < self._measure_at:
            return
        self._measure_at = now + MEASURE_EVERY_SECONDS
        children = self._supervisor.children
        busy = sum(child.seat.was_busy_since(now - MEASURE_EVERY_SECONDS) for child in children)
        backlog = count_ready(self._server, queues, notices=True) if busy == len(children) else 0
        self._load = busy + broadcasts + backlog
        self._scaler.maybe_scale()
