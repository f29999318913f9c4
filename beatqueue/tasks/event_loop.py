"""Runs an `async def` task to its end in a worker's ordinary thread."""

import asyncio
import os
import threading
import weakref
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import ContextVar, copy_context
from typing import Any

from celery.exceptions import ImproperlyConfigured
from kombu.utils.compat import detect_environment


class _ThreadLoop:
    """One loop for all of a thread's tasks, as connection pools stay tied to the loop that made them."""

    def __init__(self) -> None:
        self.loop = asyncio.new_event_loop()
        weakref.finalize(self, _close, self.loop, os.getpid())


class _Loops(threading.local):
    def __init__(self) -> None:
        # A forked child must neither use nor close its parent's loop.
        self.by_pid: dict[int, _ThreadLoop] = {}


_loops = _Loops()
#: Set by a pool that runs coroutines side by side on a loop of its own.
runner: ContextVar[Callable[[Coroutine[Any, Any, Any]], Any] | None] = ContextVar(
    "beatqueue_runner", default=None
)


def run_to_end(task: Any, coroutine: Coroutine[Any, Any, Any]) -> Any:
    if (run := runner.get()) is not None:
        return run(coroutine)
    if (environment := detect_environment()) != "default":
        coroutine.close()
        raise ImproperlyConfigured(
            f"{task.name} is an async task, which cannot run under {environment}. "
            "Send it to a worker whose pool is prefork, solo or threads."
        )
    if not in_running_loop():
        return _run(coroutine)
    # An eager task sent from async code. This thread's loop is busy waiting for it.
    request = task.request

    def run_beside() -> Any:
        task.request_stack.push(request)
        try:
            return _run(coroutine)
        finally:
            task.request_stack.pop()

    with ThreadPoolExecutor(1) as thread:
        return thread.submit(copy_context().run, run_beside).result()


def in_running_loop() -> bool:
    with suppress(RuntimeError):
        return bool(asyncio.get_running_loop())
    return False


def _run(coroutine: Coroutine[Any, Any, Any]) -> Any:
    if (pid := os.getpid()) not in _loops.by_pid:
        _loops.by_pid[pid] = _ThreadLoop()
    loop = _loops.by_pid[pid].loop
    running = loop.create_task(coroutine)
    try:
        return loop.run_until_complete(running)
    except asyncio.CancelledError as error:
        # Not an Exception, so it would end the worker instead of the task.
        raise RuntimeError("The task was cancelled") from error
    finally:
        # A soft time limit interrupts the loop, not the coroutine, which would resume in the next task.
        if running.cancel():
            loop.run_until_complete(asyncio.gather(running, return_exceptions=True))


def _close(loop: asyncio.AbstractEventLoop, pid: int) -> None:
    if pid == os.getpid() and not loop.is_running():
        loop.close()
