"""One attempt of a cron job: its context, its timeout, and a shutdown that stops waiting."""

import asyncio
import inspect
import sys
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from threading import Event, Thread
from typing import Any

from beatqueue.masking import masked
from beatqueue.schedule.clock import to_datetime, wall_time
from beatqueue.schedule.crons.context import CronContext
from beatqueue.schedule.errors import CronTimeout
from beatqueue.schedule.names import RunId
from beatqueue.schedule.worker.recording import current_recording
from beatqueue.tasks.event_loop import run_to_end

# How long a job has to notice `cancelled` before it is stopped.
GRACE_SECONDS = 2
WATCH_EVERY_SECONDS = 0.1
# On a signal, billiard raises SystemExit in the task with the signal's number minus 256.
_EXITS_OF_POOL = range(-255, -128)


def run_job(task: Any, job_id: str, function: Callable[[CronContext], Any], timeout: float | None) -> Any:
    request = task.request
    run = RunId.parse(request.id or "") or RunId(0, wall_time(), manual=True)
    context = CronContext(job_id, to_datetime(run.slot), run.manual, request.retries + 1, task.app)
    watchdog = _Watchdog(context, timeout)
    try:
        result = None
        with _exit_ending_only_the_job():
            result = function(context)
        if inspect.isawaitable(result):
            result = run_to_end(task, watchdog.guarding(_without_exit(result)))
    except Exception as error:
        watchdog.raise_if_late(error)
        raise
    except BaseException:
        # The pool is ending it. Its own threads should know.
        context.cancelled.set()
        raise
    finally:
        watchdog.stop()
    watchdog.raise_if_late(None)
    # Celery writes the result to the server's log.
    return masked(result)


@contextmanager
def _exit_ending_only_the_job() -> Iterator[None]:
    try:
        yield
    except SystemExit as error:
        if type(error) is not SystemExit or error.code in _EXITS_OF_POOL:
            raise
        if error.code:
            raise RuntimeError(f"The job called sys.exit({error.code!r})") from error


async def _without_exit(job: Awaitable[Any]) -> Any:
    with _exit_ending_only_the_job():
        return await job


class _Watchdog:
    def __init__(self, context: CronContext, timeout: float | None) -> None:
        self._context = context
        self._timeout = timeout
        self._started = time.monotonic()
        self._recording = current_recording.get()
        self._stopped = Event()
        self._interrupt: Callable[[], object] = lambda: None
        Thread(target=self._watch, name="beatqueue-cron-watchdog", daemon=True).start()

    async def guarding(self, job: Awaitable[Any]) -> Any:
        """A coroutine can be stopped on any pool."""
        loop, running = asyncio.get_running_loop(), asyncio.ensure_future(job)
        self._interrupt = lambda: loop.call_soon_threadsafe(running.cancel)
        return await running

    def stop(self) -> None:
        self._stopped.set()

    def raise_if_late(self, cause: Exception | None) -> None:
        if self._seconds_left() <= 0:
            raise self._error() from cause

    def _seconds_left(self) -> float:
        return float("inf") if self._timeout is None else self._started + self._timeout - time.monotonic()

    def _error(self) -> CronTimeout:
        return CronTimeout(f"{self._context.job_id} ran past its timeout of {self._timeout:g} s")

    def _watch(self) -> None:
        while self._seconds_left() > 0 and not _shutdown_has_stopped_waiting():
            if self._stopped.wait(min(self._seconds_left(), WATCH_EVERY_SECONDS)):
                return
        # Now, since the job may never end.
        if self._seconds_left() <= 0 and self._recording is not None:
            self._recording.time_out(self._error())
        self._context.cancelled.set()
        if not self._stopped.wait(GRACE_SECONDS):
            with suppress(RuntimeError):  # its loop has just closed
                self._interrupt()


def _shutdown_has_stopped_waiting() -> bool:
    # An exit code, which may be 0.
    code = getattr(sys.modules.get("celery.worker.state"), "should_terminate", None)
    return code is not None and code is not False
