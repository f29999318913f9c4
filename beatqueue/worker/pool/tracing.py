"""Fits Celery's tracer to a child, by way of private names: requests follow coroutines, and cost less."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from celery import _state
from celery.app import trace
from celery.app.task import Context


class ContextStack:
    """Celery's `LocalStack`, for each context instead of each thread."""

    def __init__(self) -> None:
        self._items: ContextVar[tuple[Any, ...]] = ContextVar("beatqueue_stack", default=())

    def push(self, item: Any) -> None:
        items = self._items
        items.set((*items.get(), item))

    def pop(self) -> Any:
        items = self._items.get()
        self._items.set(items[:-1])
        return items[-1] if items else None

    def __len__(self) -> int:
        return len(self._items.get())

    @property
    def stack(self) -> list[Any]:
        return list(self._items.get())

    @property
    def top(self) -> Any:
        items = self._items.get()
        return items[-1] if items else None


class QuickContext(Context):  # type: ignore[misc]
    # Celery works these out again for each task.
    _known_names = frozenset(Context.__dict__).union(
        ["lang", "task", "argsrepr", "kwargsrepr", "compression"]
    )

    def _get_custom_headers(self, *_: Any, **__: Any) -> dict[str, Any] | None:
        fields = self.__dict__
        if self._known_names.issuperset(fields):
            return None
        return {name: value for name, value in fields.items() if name not in self._known_names}


def adapt_tracer(app: Any) -> None:
    """Takes effect in the tracers that are built afterwards."""
    # In place, since Celery's modules have each imported this one.
    _state._task_stack.__class__ = ContextStack
    ContextStack.__init__(_state._task_stack)
    for task in app.tasks.values():
        type(task).request_stack = ContextStack()
    trace.Context = QuickContext


def wrap_function_of(task: Any, wrap: Callable[[Any], Any]) -> None:
    """Inside `autoretry_for`, so that it sees what the wrapper raises."""
    name = "_orig_run" if hasattr(task, "_orig_run") else "run"
    setattr(task, name, wrap(getattr(task, name)))
