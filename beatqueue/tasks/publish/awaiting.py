"""`adelay`: a send from async code, made on another thread."""

import asyncio
import os
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from functools import cache
from typing import Any
from weakref import WeakKeyDictionary

from celery.result import EagerResult
from kombu.exceptions import OperationalError

from beatqueue.tasks.celery_internals import as_part_of
from beatqueue.transport.publishing import is_about_the_message

# Not asyncio's own threads, which a frozen broker would keep from looking up host names.
THREADS = 32
_failures: WeakKeyDictionary[Any, tuple[float, str]] = WeakKeyDictionary()


@cache
def _threads(pid: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(THREADS, "beatqueue-send")


async def send_from_a_thread(task: Any, args: Any, kwargs: Any) -> Any:
    reply_to = task.app.thread_oid

    def send() -> Any:
        result = task.apply_async(args, kwargs, reply_to=reply_to)
        # The handle stays here, as it belongs to this thread's connection to the result backend.
        return result if result is None or isinstance(result, EagerResult) else (result.id, result.ignored)

    sent = await in_a_thread(task.app, send)
    if type(sent) is not tuple:
        return sent
    result = task.AsyncResult(sent[0])
    result.ignored = sent[1]
    return result


async def in_a_thread[T](app: Any, send: Callable[[], T]) -> T:
    asked_at, parent = time.monotonic(), app.current_worker_task
    request = parent and parent.request
    # Made here, as Celery makes it without a lock.
    _ = app.producer_pool

    def run() -> T:
        failed_at, reason = _failures.get(app, (0, ""))
        if failed_at > asked_at:
            # It waited for a thread while that one waited for the broker, and has no time left.
            raise OperationalError(reason)
        app.set_current()
        try:
            with as_part_of(parent, request):
                return send()
        except OperationalError as error:
            if not is_about_the_message(error):
                _failures[app] = time.monotonic(), str(error)
            raise

    return await asyncio.get_running_loop().run_in_executor(_threads(os.getpid()), copy_context().run, run)
