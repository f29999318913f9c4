"""Imported by a worker's child that was spawned, and so has none of its parent's hooks."""

from types import SimpleNamespace
from typing import Any

from celery import current_app, signals
from celery.app.trace import build_tracer

from beatqueue.schedule.worker.activation import activate


def _on_child_ready(sender: str | None = None, **_: Any) -> None:
    app = current_app._get_current_object()
    if not hasattr(app, "beatqueue_hooks"):
        activate(SimpleNamespace(app=app))
        # Celery has just built them, with the loader's hook as it was.
        for name, task in app.tasks.items():
            task.__trace__ = build_tracer(name, task, app.loader, sender, app=app)


signals.worker_process_init.connect(_on_child_ready)
