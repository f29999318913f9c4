"""Noticing scheduled runs among a worker's tasks."""

import logging
from typing import Any

from celery import signals

from beatqueue.schedule.clock import wall_time
from beatqueue.schedule.names import REPORT_HEADER, RunId
from beatqueue.schedule.reports import Report, RunState
from beatqueue.schedule.worker.recording import Recording, current_recording, failure_state, summary_of
from beatqueue.schedule.worker.reporter import Reporter

logger = logging.getLogger(__name__)


class Hooks:
    def __init__(self, app: Any, namespace: str, reporter: Reporter) -> None:
        self._app = app
        self._namespace = namespace
        self._reporter = reporter
        # Celery calls it for every task anyway, so it costs far less than a signal would.
        self._loaders_own, app.loader.on_task_init = app.loader.on_task_init, self._on_task_init
        signals.task_failure.connect(self._on_failure)
        signals.task_revoked.connect(self._on_revoked)

    def _on_task_init(self, task_id: str, task: Any) -> None:
        # The version digit of a UUID.
        if type(task_id) is str and task_id[14:15] == "8":
            self._begin(task_id, task)
        self._loaders_own(task_id, task)

    def _begin(self, task_id: str, task: Any) -> None:
        namespace = task.request.get(REPORT_HEADER)
        if isinstance(namespace, str) and not task.request.is_eager and (run := RunId.parse(task_id)):
            try:
                Recording(self._reporter, namespace, run, task)
            except Exception:
                logger.exception("The run %s goes on without a history.", task_id)

    def _on_failure(self, sender: Any, task_id: str, exception: BaseException, **_: Any) -> None:
        """For an end that the task's own process could not tell of: a hard time limit, or its death."""
        recording = current_recording.get()
        if recording is None or recording.task_id != task_id:
            request = sender.request if sender.request.id == task_id else None
            self._end(sender, task_id, request, failure_state(exception), summary_of(exception))

    def _on_revoked(self, sender: Any, request: Any, terminated: bool, expired: bool, **_: Any) -> None:
        if terminated:
            self._end(sender, request.id, request, RunState.FAILED, "It was revoked while it ran.")
        else:
            reason = f"It {'expired' if expired else 'was revoked'} before it could run."
            self._end(sender, request.id, request, RunState.SKIPPED, reason)

    def _end(self, task: Any, task_id: str, request: Any, state: RunState, reason: str) -> None:
        if (run := RunId.parse(str(task_id))) and getattr(task, "app", None) is self._app:
            namespace = getattr(request, REPORT_HEADER, self._namespace)
            report = Report(run.key, run.slot, state, wall_time(), run.manual, error=reason)
            self._reporter.send(str(namespace), report)
