"""Which tasks are async, and how a plain Celery task's coroutine comes to be awaited."""

import asyncio
import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial, wraps
from typing import Any

from beatqueue.tasks.event_loop import run_to_end
from beatqueue.worker.pool.tracing import wrap_function_of


def find_async_tasks(tasks: Mapping[str, Any]) -> frozenset[str]:
    """Those whose outermost function is async. An app's sync wrapper may well run a loop of its own."""

    def is_async(task: Any) -> bool:
        apps_own = (layer for layer in _layers(task.run) if not _is_ours_or_celerys(layer))
        return inspect.iscoroutinefunction(next(apps_own, None))

    return frozenset(name for name, task in tasks.items() if is_async(task))


def await_coroutines_of(tasks: Mapping[str, Any]) -> None:
    """Nothing in Celery would. One that a sync wrapper passes on runs by itself, on the main thread."""
    for task in tasks.values():
        if any(map(inspect.iscoroutinefunction, _layers(task.run))):
            wrap_function_of(task, partial(_awaited, task))


def _awaited(task: Any, function: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(function)
    def run(*args: Any, **kwargs: Any) -> Any:
        result = function(*args, **kwargs)
        if not inspect.iscoroutine(result) or task.request.called_directly:
            return result
        # A task that calls itself will await that itself.
        with suppress(RuntimeError):
            if asyncio.get_running_loop() and not task.request.is_eager:
                return result
        return run_to_end(task, result)

    return run


def _layers(function: Any) -> Iterator[Any]:
    while function is not None:
        yield function
        function = getattr(function, "__wrapped__", None)


def _is_ours_or_celerys(function: Any) -> bool:
    # Not `__module__`, which `wraps` copies.
    return str(getattr(function, "__globals__", {}).get("__name__")).startswith(("beatqueue.", "celery."))
