"""The tasks that a test has sent."""

import inspect
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from beatqueue.tasks.payload.codec import Codec
from beatqueue.tasks.payload.problems import Misfit


@dataclass(frozen=True)
class SentTask:
    """The arguments are those that the task's function would get."""

    name: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    queue: str
    eta: datetime | None
    id: str = field(repr=False)
    headers: dict[str, Any] = field(repr=False)


class SentTasks(Sequence[SentTask]):
    def __init__(self) -> None:
        self._sent: list[SentTask] = []

    def __len__(self) -> int:
        return len(self._sent)

    def __getitem__(self, index: Any) -> Any:
        return self._sent[index]

    def __repr__(self) -> str:
        return "\n".join(map(repr, self._sent)) or "no tasks"

    def add(self, sent: SentTask) -> None:
        self._sent.append(sent)

    def clear(self) -> None:
        self._sent.clear()

    def of(self, task: Any) -> list[SentTask]:
        """`task` is a task, or the name of one."""
        return [sent for sent in self._sent if sent.name == getattr(task, "name", task)]

    def assert_sent(self, task: Any, /, *args: Any, **kwargs: Any) -> SentTask:
        """Return the one call with these arguments, whether it gave them by position or by name.

        With no arguments, any call matches, unless one was made without any.
        """
        __tracebackhide__ = True
        wanted = _by_name(task, *as_received(task, args, kwargs))
        found = [sent for sent in self.of(task) if _by_name(task, sent.args, sent.kwargs) == wanted]
        if not (found or args or kwargs):
            found = self.of(task)
        if len(found) != 1:
            call = f"{getattr(task, 'name', task)} with {args} and {kwargs}"
            raise AssertionError(f"Expected one call of {call}, found {len(found)}. Sent:\n{self!r}")
        return found[0]

    def assert_not_sent(self, task: Any) -> None:
        __tracebackhide__ = True
        if found := self.of(task):
            raise AssertionError(f"Expected no call, found {found}")


def as_received(task: Any, args: Any, kwargs: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
    if schema := getattr(task, "beatqueue_schema", None):
        with suppress(Misfit):
            args, kwargs = schema.sent.convert(Codec.read, args, kwargs, partial=True, foreign=True)
    return tuple(args), kwargs


def _by_name(task: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> object:
    with suppress(AttributeError, TypeError):
        bound = inspect.signature(task.run).bind(*args, **kwargs)
        bound.apply_defaults()
        return bound.arguments
    return args, kwargs
