"""Calling a cron job with a made-up context."""

import asyncio
import inspect
from annotationlib import Format
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from typing import Any

from celery import current_app

from beatqueue.schedule.crons.context import CronContext
from beatqueue.tasks.event_loop import in_running_loop


def call_cron(job: Callable[..., Any], **fields: Any) -> Any:
    context = CronContext(**{"job_id": job.__name__, "app": current_app} | fields)
    takes_context = inspect.signature(job, annotation_format=Format.FORWARDREF).parameters
    result = job(context) if takes_context else job()
    if not inspect.iscoroutine(result):
        return result
    if not in_running_loop():
        return asyncio.run(result)
    # An async test. Its loop is busy waiting for this call.
    with ThreadPoolExecutor(1, initializer=current_app.set_current) as thread:
        return thread.submit(copy_context().run, lambda: asyncio.run(result)).result()
