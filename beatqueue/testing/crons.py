"""Calling a cron job with a made-up context."""

import asyncio
import inspect
from annotationlib import Format
from collections.abc import Callable
from typing import Any

from celery import current_app

from beatqueue.schedule.crons.context import CronContext


def call_cron(job: Callable[..., Any], **fields: Any) -> Any:
    context = CronContext(**{"job_id": job.__name__, "app": current_app} | fields)
    takes_context = inspect.signature(job, annotation_format=Format.FORWARDREF).parameters
    result = job(context) if takes_context else job()
    return asyncio.run(result) if inspect.iscoroutine(result) else result
