"""Waits for an SDK. Until there is one, nothing is on the path of a send or a task."""

import logging
import os
import threading
from functools import cache
from importlib import import_module
from typing import Any

from celery import current_app, signals

from beatqueue.telemetry import environment
from beatqueue.telemetry.otel_internals import METRICS, TRACES, global_provider, on_provider_set
from beatqueue.telemetry.role import Role

logger = logging.getLogger(__name__)

_IN_PROCESS_POOLS = {f"celery.concurrency.{name}" for name in ("solo", "thread", "gevent", "eventlet")}


@cache
def install() -> None:
    on_provider_set(_follow_providers)
    signals.worker_init.connect(_on_worker_init)
    signals.worker_process_init.connect(_on_child_ready)
    signals.beat_init.connect(_on_beat_init)
    _follow_providers()


def _follow_providers() -> None:
    if global_provider(TRACES) is not None or global_provider(METRICS) is not None:
        _call("wiring", "follow_providers")


def _on_worker_init(sender: Any, **_: Any) -> None:
    conf = sender.app.conf
    Role.app, Role.worker_pid, Role.reporter_pid = sender.app, os.getpid(), os.getpid()
    Role.parent_has_metrics = bool(global_provider(METRICS) or environment.exporters(environment.METRICS))
    # A child that is spawned, as on macOS, imports only what the app names.
    conf.include = (*conf.include, "beatqueue.telemetry.spawned")
    # Last, so that an app which sets its providers on these signals has done so.
    signals.worker_process_init.disconnect(_on_child_ready)
    signals.worker_process_init.connect(_on_child_ready)
    signals.worker_ready.connect(_on_worker_ready)
    if environment.asks_for_export():
        _call("export", "preload")


def _on_worker_ready(sender: Any, **_: Any) -> None:
    # Children would inherit a parent's global providers, and might then not set their own.
    runs_tasks = any(kind.__module__ in _IN_PROCESS_POOLS for kind in type(sender.pool).__mro__)
    _start(as_global=runs_tasks)


def _on_child_ready(**_: Any) -> None:
    # The solo pool sends this signal too.
    if Role.worker_pid == os.getpid():
        return
    Role.app = Role.app or current_app
    if not Role.parent_has_metrics:
        Role.reporter_pid = os.getpid()
    _start(as_global=True)


def _on_beat_init(sender: Any, **_: Any) -> None:
    Role.scheduler_thread = threading.get_ident()
    # Unless it is a thread of a worker.
    if Role.worker_pid != os.getpid():
        Role.app, Role.reporter_pid = sender.app, os.getpid()
        _start(as_global=True)


def _start(as_global: bool) -> None:
    if environment.asks_for_export():
        _call("export", "start", as_global)
    _follow_providers()


def _call(module: str, function: str, *arguments: Any) -> Any:
    try:
        return getattr(import_module(f"beatqueue.telemetry.{module}"), function)(*arguments)
    except Exception:
        logger.exception("OpenTelemetry could not be set up. Tasks are not affected.")
        return None
