"""The private parts of Celery that `@task` cannot avoid."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from celery import _state
from celery.local import Proxy
from kombu import serialization
from kombu.utils import json


def for_every_app(register: Callable[[Any], object]) -> None:
    """Call `register` with each app, present or future, once it is finalized, as `shared_task` does."""
    _state.connect_on_app_finalize(register)
    for app in list(_state._get_active_apps()):
        if app.finalized:
            with app._finalize_mutex:
                register(app)


def current_app() -> Any:
    """What `celery.current_app` stands for, without the cost of a proxy."""
    return _state.get_current_app()


def any_task_is_running() -> bool:
    """In any thread. Ten times quicker than asking for this thread's."""
    return bool(_state._task_stack._local.__storage__)


def has_queue_selection(app: Any) -> bool:
    return app.amqp.queues._consume_from is not None


def default_options(task: Any) -> dict[str, Any]:
    """What `apply_async` passes on when it is given no options."""
    return {**task._get_exec_options(), "ignore_result": task.ignore_result}


def json_is_kombus() -> bool:
    return serialization.registry._encoders["json"].encoder is json.dumps


def batch_of(producer: Any) -> Any:
    """The batch on the producer's channel, if any. `producer.channel` would connect."""
    channel = producer._channel
    return vars(channel).get("batch") if channel is not None else None


def as_operational_errors(producer: Any) -> Any:
    """The context in which Celery publishes."""
    return producer.connection._reraise_as_library_errors()


@contextmanager
def as_part_of(task: Any, request: Any) -> Iterator[None]:
    """Make another thread's running task, if there is one, the current task of this thread."""
    if task is None:
        yield
        return
    _state.push_current_task(task)
    task.request_stack.push(request)
    try:
        yield
    finally:
        task.request_stack.pop()
        _state.pop_current_task()


class TaskProxy(Proxy):  # type: ignore[misc]
    """Reaches `delay` without the failed look-up that `__getattr__` waits for."""

    __slots__ = ()
    # Each class gets its own of these, which would hide the task's.
    __module__, __doc__ = vars(Proxy)["__module__"], vars(Proxy)["__doc__"]

    @property
    def delay(self) -> Any:
        return self._Proxy__local().delay


class ConvertsResult:
    """A mixin for `AsyncResult`, at the one place where `get`, `result` and a group's `get` all meet."""

    convert: Callable[[Any], Any]

    def _set_cache(self, meta: dict[str, Any]) -> Any:
        if meta["status"] == "SUCCESS":
            # A copy, as the backend may give the same dict to other readers.
            meta = {**meta, "result": self.convert(meta["result"])}
        return super()._set_cache(meta)  # type: ignore[misc]
