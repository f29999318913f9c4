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
from beatqueue.tasks.policies.enforcing import warn_of_ignored_rules
from beatqueue.tasks.queues import consume_named_queues

signals.worker_init.connect(consume_named_queues)
signals.worker_init.connect(warn_of_ignored_rules)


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
    backoff: float | timedelta | str = ...,
    upgrade: Upgrade = ...,
    **options: Any,
) -> BindingDecorator: ...
@overload
def task(
    *, attempts: int = ..., backoff: float | timedelta | str = ..., upgrade: Upgrade = ..., **options: Any
) -> Decorator: ...
def task(function: Any = None, /, **options: Any) -> Any:
    """Make a Celery task whose arguments and result are checked against the function's annotations.

    Like `shared_task`, it belongs to every app, and takes Celery's task options. It may run more than
    once: after an exception, and after a crash of its worker.

    :param attempts: how many runs may end in an exception, the first included. 3 by default.
    :param backoff: the wait before the second attempt, doubled for each later one. 1 s by default.
    :param injected: parameters that a base class or a decorator supplies. They are not checked.
    :param upgrade: turns the `(args, kwargs)` of a message that the worker refused into current ones.
    :param unique: True, names of parameters or a key function. A duplicate call gets the first one's handle.
    :param unique_until: "finished" (the default), "started", or a period.
    :param debounce: run once, with the last arguments, when calls have paused for this long.
    :param debounce_by: which calls replace each other. By default, those with equal arguments.
    :param concurrency: how many may run at once, across all workers.
    :param rate: how many may start in a period, across all workers: "100/m".
    :param limit_by: apply `concurrency` and `rate` to each value of these parameters, or of a function.
    :param limits: further limits, as dicts of `concurrency`, `rate`, `by`, and a `name` to share one.
    :param keep_completed: a count or an age of successful runs to keep.
    :param keep_failed: the same for failed ones, in place of the queue's bounds on dead letters.
    :param outbox: `using` and `delay_on_commit` write the call in the caller's transaction.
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
