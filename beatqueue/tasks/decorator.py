"""The `@task` decorator."""

import inspect
import sys
from collections.abc import Callable, Collection, Coroutine, Mapping
from datetime import timedelta
from typing import Any, Literal, overload

from celery import Task, signals
from celery.local import Proxy

from beatqueue.tasks.celery_internals import TaskProxy, for_every_app
from beatqueue.tasks.definition import Definition
from beatqueue.tasks.interface import BindingDecorator, Decorator, InjectingDecorator, TypedTask
from beatqueue.tasks.options import check_options
from beatqueue.tasks.payload.schema import Upgrade
from beatqueue.tasks.queues import consume_named_queues

signals.worker_init.connect(consume_named_queues)


@overload
def task[**P, R](
    function: Callable[P, Coroutine[Any, Any, R]], /
) -> TypedTask[P, Coroutine[Any, Any, R], R]: ...
@overload
def task[**P, R](function: Callable[P, R], /) -> TypedTask[P, R, R]: ...
@overload
def task(*, injected: Collection[str], **options: Any) -> InjectingDecorator: ...
@overload
def task(
    *,
    bind: Literal[True],
    attempts: int = ...,
    backoff: float | timedelta = ...,
    upgrade: Upgrade = ...,
    **options: Any,
) -> BindingDecorator: ...
@overload
def task(
    *, attempts: int = ..., backoff: float | timedelta = ..., upgrade: Upgrade = ..., **options: Any
) -> Decorator: ...
def task(function: Any = None, /, **options: Any) -> Any:
    """Make a Celery task whose arguments and result are checked against the function's annotations.

    Like `shared_task`, it belongs to every app, and takes Celery's task options. It may run more than
    once: after an exception, and after a crash of its worker.

    :param attempts: how many runs may end in an exception, the first included. 3 by default.
    :param backoff: the wait before the second attempt, doubled for each later one. 1 s by default.
    :param injected: parameters that a base class or a decorator supplies. They are not checked.
    :param upgrade: turns the `(args, kwargs)` of a message that the worker refused into current ones.
    """
    check_options(options)
    caller = sys._getframe(1)

    def decorate(function: Any) -> Any:
        if issubclass(type(function), Task | Proxy):
            raise TypeError(
                "@task takes the place of @shared_task and @app.task. Remove the other decorator."
            )
        if not callable(function) or not inspect.isfunction(inspect.unwrap(function)):
            raise TypeError("@task decorates a function, and takes its options by keyword: @task(name=...)")
        scope: Mapping[str, Any] = caller.f_locals if "<locals>" in function.__qualname__ else {}
        definition = Definition(function, options, scope)
        for_every_app(definition.register)
        return TaskProxy(definition.current_task)

    return decorate if function is None else decorate(function)
