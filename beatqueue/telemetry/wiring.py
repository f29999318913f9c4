"""Connects the instruments to Celery and to the providers, once a process has an SDK."""

import atexit
import logging
import os
import threading
import time
from functools import cache
from importlib.metadata import version
from typing import Any

from billiard.util import Finalize
from celery import signals
from opentelemetry.metrics import NoOpMeter
from opentelemetry.trace import NoOpTracer

from beatqueue.telemetry import hooks, instruments, runs, sends
from beatqueue.telemetry.observer import Metering
from beatqueue.telemetry.otel_internals import METRICS, TRACES, global_provider
from beatqueue.telemetry.role import Role

logger = logging.getLogger(__name__)

# All that a collector which is away can add to the exit of a process.
FLUSH_SECONDS = 3

# Those that `export` made, by process and API. A parent's are kept, lest they close its sockets.
own_providers: dict[tuple[int, str], Any] = {}
# Processes that have made their last flush, or whose collector is not worth another wait.
_done_flushing: set[int] = set()


def follow_providers() -> None:
    """The app's provider comes first. One that records nothing counts as none."""
    tracers, meters = _provider(TRACES), _provider(METRICS)
    tracer = tracers and tracers.get_tracer("beatqueue", _version())
    meter = meters and meters.get_meter("beatqueue", _version())
    instruments.tracer = None if isinstance(tracer, NoOpTracer) else tracer
    has_meter = meter is not None and not isinstance(meter, NoOpMeter)
    if has_meter:
        instruments.use_meter(meter)
        # A web process has no gauges, and is spared their imports.
        if Role.reporter_pid == os.getpid():
            from beatqueue.telemetry import gauges

            gauges.report_to(meter)
    if has_meter or instruments.tracer:
        _connect()
        if Role.app is not None:
            _flush_at_exit(os.getpid())


def _provider(api: str) -> Any:
    return global_provider(api) or own_providers.get((os.getpid(), api))


@cache
def _version() -> str:
    return version("beatqueue")


@cache
def _connect() -> None:
    sends.connect()
    runs.connect()
    hooks.observer = Metering()


@cache
def _flush_at_exit(pid: int) -> None:
    # Forked children, and the scheduler of `worker -B`, end without `atexit`.
    atexit.register(_finish)
    signals.worker_process_shutdown.connect(_finish)
    Finalize(None, _finish, exitpriority=0)
    # A worker that restarts on SIGHUP does too.
    signals.worker_shutdown.connect(_flush)


def _finish(**_: Any) -> None:
    _flush()
    _done_flushing.add(pid := os.getpid())
    if Role.reporter_pid == pid and _provider(METRICS):
        from beatqueue.telemetry import gauges

        gauges.resign()


def _flush(**_: Any) -> None:
    """On threads, since an exporter that is retrying pays no heed to a flush's timeout."""
    pid, deadline = os.getpid(), time.monotonic() + FLUSH_SECONDS
    if pid in _done_flushing:
        return
    providers = {
        found for api in (TRACES, METRICS) for found in (_provider(api), own_providers.get((pid, api)))
    }
    threads = [
        threading.Thread(target=provider.force_flush, name="beatqueue-flush", daemon=True)
        for provider in providers
        if provider is not None and hasattr(provider, "force_flush")
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(max(deadline - time.monotonic(), 0))
    if any(thread.is_alive() for thread in threads):
        _done_flushing.add(pid)
        logger.warning("The last telemetry was not exported within %d s, and may be lost.", FLUSH_SECONDS)
