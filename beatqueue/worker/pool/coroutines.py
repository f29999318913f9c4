"""Runs a child's `async def` tasks side by side.

Celery's tracer is a plain function. So each task's tracer runs in a greenlet, which pauses while its
coroutine runs on the event loop. The greenlets have a thread apart from the loop's: signal receivers
and result backends block, and Django refuses to be called from a thread that runs a loop.
"""

import asyncio
import logging
import math
import signal
import threading
import time
from collections.abc import Callable, Coroutine, Mapping
from contextlib import suppress
from contextvars import copy_context
from functools import partial
from queue import SimpleQueue
from typing import Any

from billiard.einfo import ExceptionInfo
from celery.exceptions import SoftTimeLimitExceeded, Terminated, TimeLimitExceeded
from greenlet import getcurrent, greenlet
from kombu.utils.functional import maybe_list

from beatqueue.tasks.event_loop import runner
from beatqueue.worker.pool.seat import UNWIND_SECONDS, Seat

logger = logging.getLogger(__name__)


# How long other coroutines are waited for, behind one that blocks the loop and has been given up.
BLOCKED_SECONDS = 10


class _Stopped(BaseException):
    """Unwinds the tracer without making it report a failure or retry."""


class Job:
    def __init__(
        self,
        request: Any,
        trace: Callable[[], Any],
        soft_time_limit: float | None,
        time_limit: float | None,
        report: Callable[[Any], None],
    ) -> None:
        self.request = request
        self.trace = trace
        self.soft_time_limit = soft_time_limit
        self.time_limit = time_limit
        self.report = report
        self.is_revoked = False
        # When it must have ended, if it has a time limit or has been revoked.
        self.stop_by = time.monotonic() + time_limit + UNWIND_SECONDS if time_limit else math.inf
        self.task: asyncio.Task[Any] | None = None
        self.timers: list[asyncio.TimerHandle] = []
        self.resume: Callable[[Any, BaseException | None], None] | None = None
        self.raises: BaseException | None = None


class Coroutines:
    def __init__(self, task_names: frozenset[str], most: int, seat: Seat) -> None:
        self.task_names = task_names
        self.most = most
        self._seat = seat
        self._jobs: set[Job] = set()
        self._counting = threading.Lock()
        self._steps: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self._loop: asyncio.AbstractEventLoop | None = None
        self._abandoned: set[Job] = set()
        self._loop_ran_at = self._watch_at = 0.0

    def start(self, job: Job) -> None:
        if self._loop is None:
            self._loop = asyncio.new_event_loop()
            threading.Thread(target=self._run_loop, name="beatqueue-loop", daemon=True).start()
            threading.Thread(target=self._take_steps, name="beatqueue-tracers", daemon=True).start()
        self._count(self._jobs.add, job)
        self._steps.put(partial(self._begin, job))

    def revoke(self, ids: list[str], stamps: Mapping[str, Any]) -> None:
        wanted = set(ids)
        for job in self._jobs.copy():
            its_stamps = job.request.stamps if stamps else {}
            if job.request.id in wanted or any(
                value in maybe_list(stamps[header])
                for header in stamps.keys() & its_stamps.keys()
                for value in maybe_list(its_stamps[header]) or ()
            ):
                job.is_revoked = True
                job.stop_by = min(job.stop_by, time.monotonic() + UNWIND_SECONDS)
                self._on_loop(self._cancel, job, _Stopped())

    def watch(self) -> None:
        """End the tasks whose coroutines would not stop. Only the end of this child can stop those."""
        if not self._jobs or (now := time.monotonic()) < self._watch_at:
            return
        self._watch_at = now + UNWIND_SECONDS / 4
        self._on_loop(lambda: setattr(self, "_loop_ran_at", time.monotonic()))
        for job in self._jobs.copy():
            if job.stop_by < now and job.resume is not None:
                logger.warning(
                    "Task %s did not stop when it was cancelled. Its process is replaced.", job.request.id
                )
                self._abandoned.add(job)
                self._seat.journal.begin_shutdown()
                self._resume(job, None, _Stopped())

    def wait(self, while_: Callable[[], bool]) -> None:
        while self._jobs and while_() and not self._is_blocked_for_good():
            time.sleep(0.01)

    def _is_blocked_for_good(self) -> bool:
        is_blocked = time.monotonic() > self._loop_ran_at + BLOCKED_SECONDS
        return is_blocked and bool(self._abandoned) and self._abandoned.isdisjoint(self._jobs.copy())

    def _resume(self, job: Job, value: Any, error: BaseException | None) -> None:
        with self._counting:
            resume, job.resume = job.resume, None
        if resume is not None:
            resume(value, error)

    def _count(self, change: Callable[[Job], None], job: Job) -> None:
        with self._counting:
            change(job)
            self._seat.coroutines = len(self._jobs)

    def _on_loop(self, function: Callable[..., None], *arguments: object) -> None:
        assert self._loop is not None
        self._loop.call_soon_threadsafe(function, *arguments)

    # On the tracers' thread.

    def _take_steps(self) -> None:
        while True:
            try:
                self._steps.get()()
            except Exception:
                logger.exception("The end of an async task could not be reported.")

    def _begin(self, job: Job) -> None:
        greenlet(self._trace).switch(job)

    def _trace(self, job: Job) -> None:
        try:
            runner.set(partial(self._await, job))
            try:
                result = job.trace()
            except _Stopped:
                self._report_stop(job)
            else:
                job.report(result)
        finally:
            self._count(self._jobs.discard, job)

    def _report_stop(self, job: Job) -> None:
        """As the prefork pool reports a task that it killed."""
        try:
            raise Terminated(-signal.SIGTERM) if job.is_revoked else TimeLimitExceeded(job.time_limit)
        except Exception:
            job.report(ExceptionInfo())
        if not job.is_revoked:
            job.request.on_timeout(False, job.time_limit)

    def _await(self, job: Job, coroutine: Coroutine[Any, Any, Any]) -> Any:
        tracer, context = getcurrent(), copy_context()
        # What the coroutine itself calls is ordinary async code.
        context.run(runner.set, None)

        def resume(value: Any, error: BaseException | None) -> None:
            self._steps.put(partial(tracer.switch, (value, error)))

        job.resume = resume
        self._on_loop(self._launch, job, coroutine, context)
        assert tracer.parent is not None
        value, error = tracer.parent.switch()
        if error is not None:
            raise error
        return value

    # On the loop's thread.

    def _run_loop(self) -> None:
        assert self._loop is not None
        asyncio.set_event_loop(self._loop)
        while True:
            # A task's `sys.exit()` ends `run_forever`, after it has ended that task.
            with suppress(SystemExit, KeyboardInterrupt):
                self._loop.run_forever()

    def _launch(self, job: Job, coroutine: Coroutine[Any, Any, Any], context: Any) -> None:
        loop = asyncio.get_running_loop()
        job.task = loop.create_task(coroutine, context=context)
        job.task.add_done_callback(partial(self._on_done, job))
        if job.is_revoked or job.resume is None:
            self._cancel(job, _Stopped())
        if job.soft_time_limit:
            job.timers.append(
                loop.call_later(job.soft_time_limit, self._cancel, job, SoftTimeLimitExceeded())
            )
        if job.time_limit:
            job.timers.append(loop.call_later(job.time_limit, self._cancel, job, _Stopped()))

    def _cancel(self, job: Job, error: BaseException) -> None:
        if job.task is None or isinstance(job.raises, _Stopped):
            return
        job.raises = error
        job.task.cancel()

    def _on_done(self, job: Job, task: asyncio.Task[Any]) -> None:
        error = RuntimeError("The task was cancelled") if task.cancelled() else task.exception()
        if isinstance(job.raises, _Stopped) or (job.raises and task.cancelled()):
            error = job.raises
        elif error is not None and not isinstance(error, Exception):
            # It would end the tracers' thread.
            error = RuntimeError(f"The task raised {error!r}")
        job.task = None
        while job.timers:
            job.timers.pop().cancel()
        self._resume(job, None if error else task.result(), error)
