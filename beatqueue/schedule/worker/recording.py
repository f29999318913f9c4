"""Telling of one attempt of a scheduled run, from the process that runs it."""

import json
import traceback
from contextvars import ContextVar
from threading import Lock
from typing import Any

from celery import signals, states
from celery.exceptions import Reject, Retry, SoftTimeLimitExceeded, TimeLimitExceeded, WorkerLostError

from beatqueue.masking import masked, masked_text
from beatqueue.schedule.clock import wall_time
from beatqueue.schedule.errors import CronTimeout
from beatqueue.schedule.names import RunId, storable
from beatqueue.schedule.reports import Report, RunState
from beatqueue.schedule.worker.reporter import Reporter
from beatqueue.schedule.worker.run_log import RunLog

MAX_ERROR_LENGTH = 2000
MAX_TRACEBACK_LENGTH = 16 * 1024
MAX_RESULT_LENGTH = 16 * 1024

current_recording: ContextVar[Recording | None] = ContextVar("beatqueue_recording", default=None)


class Recording:
    """It listens for the task's end only while it runs, so that other tasks pay for no signal."""

    def __init__(self, reporter: Reporter, namespace: str, run: RunId, task: Any) -> None:
        request = task.request
        self.task_id = request.id
        self._reporter = reporter
        self._namespace = namespace
        self._run = run
        self._request = request
        self._started_at = wall_time()
        self._log = RunLog()
        self._has_ended = False
        self._lock = Lock()
        self._send(RunState.RUNNING)
        signals.task_postrun.connect(self._on_end, weak=False, dispatch_uid=id(self))
        current_recording.set(self)
        self._log.attach()

    def time_out(self, error: CronTimeout) -> None:
        """From another thread, while the task may still be running."""
        with self._lock:
            if not self._has_ended:
                self._send(RunState.TIMED_OUT, error=summary_of(error), log=self._log.lines)

    def _on_end(self, task: Any, retval: Any, state: str | None, **_: Any) -> None:
        if task.request is not self._request:
            return
        signals.task_postrun.disconnect(dispatch_uid=id(self))
        current_recording.set(None)
        self._log.detach()
        with self._lock:
            self._has_ended = True
            outcome, details = _outcome(state, retval)
            self._send(outcome, log=self._log.lines or None, **details)

    def _send(self, state: RunState | None, **details: Any) -> None:
        key, slot, manual = self._run
        attempt, worker = (self._request.retries or 0) + 1, self._request.hostname
        report = Report(key, slot, state, wall_time(), manual, attempt, self._started_at, worker, **details)
        self._reporter.send(self._namespace, report)


def failure_state(error: BaseException) -> RunState:
    if isinstance(error, CronTimeout | SoftTimeLimitExceeded | TimeLimitExceeded):
        return RunState.TIMED_OUT
    return RunState.LOST if isinstance(error, WorkerLostError) else RunState.FAILED


def summary_of(error: BaseException) -> str:
    text = "".join(traceback.format_exception_only(error)).strip()
    name = type(error).__name__
    return storable(masked_text(text[max(text.find(name), 0) :][: 4 * MAX_ERROR_LENGTH]))[:MAX_ERROR_LENGTH]


def _outcome(state: str | None, value: Any) -> tuple[RunState | None, dict[str, Any]]:
    if state is None:
        return None, {}  # the pool cut it short, and says why
    if state == states.SUCCESS:
        return RunState.SUCCEEDED, {"result": _result(value)}
    if state == states.IGNORED:
        return RunState.SUCCEEDED, {}
    if isinstance(value, Retry):
        return RunState.RETRYING, _failure(value.exc if isinstance(value.exc, BaseException) else value)
    if isinstance(value, Reject) and value.requeue:
        return RunState.RETRYING, _failure(value)
    error = value if isinstance(value, BaseException) else RuntimeError(value)
    return failure_state(error), _failure(error)


def _failure(error: BaseException) -> dict[str, str]:
    text = masked_text("".join(traceback.format_exception(error))[-4 * MAX_TRACEBACK_LENGTH :])
    return {"error": summary_of(error), "traceback": storable(text[-MAX_TRACEBACK_LENGTH:])}


def _result(value: Any) -> str | None:
    if value is None:
        return None
    try:
        text = json.dumps(masked(value))
    except Exception:
        return json.dumps(f"<{type(value).__name__} that cannot be shown>")
    return text if len(text) <= MAX_RESULT_LENGTH else json.dumps(f"{text[:MAX_RESULT_LENGTH]}...")
