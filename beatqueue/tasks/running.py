"""What happens around the task's function: the worker's check, the result's check, and retries."""

import inspect
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from celery.exceptions import Retry

from beatqueue.tasks.errors import PayloadError
from beatqueue.tasks.event_loop import run_to_end
from beatqueue.tasks.payload.call import Arguments
from beatqueue.tasks.payload.problems import Misfit
from beatqueue.tasks.sending import ALL_MASKED

# These call a task as a plain function, and store what it returns.
_MAPPING_TASKS = ("celery.map", "celery.starmap")

# The run whose function is executing, to tell a call that the function makes from the worker's call.
_current_run: ContextVar[tuple[str, int] | None] = ContextVar("beatqueue_current_run", default=None)


def run(task: Any, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    request = task.request
    if request.called_directly:
        request = _request_that_maps(task)
    if request is None or _current_run.get() == (request.id, request.retries):
        args, kwargs = _read(task, args, kwargs, delivered=False)
        return function(*args, **kwargs)

    if task.beatqueue_schema.received.has_secrets and not request.get("argsrepr"):
        # The producer was not Celery, so the log of this run would spell out the arguments.
        request.update(ALL_MASKED)
    try:
        args, kwargs = _read(task, args, kwargs, delivered=True)
    except PayloadError as error:
        # An eager run has no message, and its error may go on to end the task that started it.
        error.invalid_message = not request.is_eager
        raise
    token = _current_run.set((request.id, request.retries))
    try:
        result = function(*args, **kwargs)
        if inspect.iscoroutine(result):
            result = run_to_end(task, result)
    except PayloadError as error:
        # Another task's, even if a worker once refused it.
        error.invalid_message = False
        raise
    except Exception as error:
        task.retry_or_raise(error)
    finally:
        _current_run.reset(token)
    try:
        return result if isinstance(result, Retry) else task.beatqueue_schema.write_result(result)
    except Misfit as misfit:
        raise misfit.error(task.name) from None


def _request_that_maps(task: Any) -> Any:
    caller = task.app.current_worker_task
    if caller and caller.name in _MAPPING_TASKS and caller.request.kwargs["task"]["task"] == task.name:
        return caller.request
    return None


def _read(task: Any, args: tuple[Any, ...], kwargs: dict[str, Any], delivered: bool) -> Arguments:
    try:
        arguments: Arguments = task.beatqueue_schema.read(args, kwargs, upgrade=delivered)
    except Misfit as misfit:
        raise misfit.error(task.name) from None
    return arguments
