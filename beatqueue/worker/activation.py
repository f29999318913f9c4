"""Importing the transport is enough to reach the worker, so no second setting is needed."""

from typing import Any

from celery.concurrency import get_implementation
from celery.signals import worker_init
from kombu.utils.imports import symbol_by_name

from beatqueue.telemetry import activation as telemetry
from beatqueue.transport.transport import Transport
from beatqueue.worker import patience

__all__ = ["Transport"]

_STOCK_POOL_STEP = "beatqueue.worker.stock_pool_step:StockPoolStep"

patience.install()
telemetry.install()


def _on_worker_init(sender: Any, **_: Any) -> None:
    # The signal is for the whole process, which may hold apps on other transports.
    if isinstance(sender.app.connection_for_read().transport, Transport):
        step = getattr(get_implementation(sender.pool_cls), "beatqueue_step", _STOCK_POOL_STEP)
        sender.app.steps["consumer"].add(step)
        symbol_by_name("beatqueue.schedule.worker.activation:activate")(sender)
        symbol_by_name("beatqueue.app.result_backend:replace_stock_backend")(sender.app)


worker_init.connect(_on_worker_init)
