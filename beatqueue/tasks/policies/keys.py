"""What makes two calls of a task the same."""

import dataclasses
import inspect
import json
from collections.abc import Callable, Collection, Mapping
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any

from pydantic import BaseModel
from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python

from beatqueue.broker.locks import digest
from beatqueue.tasks.payload.problems import SECRET_TYPES

#: True for all arguments, the names of some, or a function that takes the task's arguments.
type By = bool | str | Collection[str] | Callable[..., object]


class Key:
    """`signature` has the parameters that callers pass."""

    def __init__(self, option: str, by: Any, signature: inspect.Signature) -> None:
        self._option = option
        self._signature = signature
        self._function = by if callable(by) else None
        self._names = list(signature.parameters)
        if isinstance(by, str | list | tuple | set | frozenset):
            self._names = [by] if isinstance(by, str) else sorted(by, key=str)
        elif by is not True and not self._function:
            raise TypeError(f"@task({option}=...) takes True, names of parameters or a function, not {by!r}")
        for name in self._names:
            if name not in signature.parameters:
                choices = ", ".join(signature.parameters) or "none"
                raise TypeError(
                    f"@task({option}=...) names {name!r}. The parameters that callers pass: {choices}."
                )

    def of(self, scope: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> str:
        """From converted arguments. It is a digest, as they may be secret."""
        if self._function:
            value = self._function(*args, **kwargs)
        else:
            value = self._named(args, kwargs)
            # So that tasks which share a limit need not name the parameter alike, or use a function too.
            value = value[0] if len(value) == 1 else value
        try:
            return f"{scope} {digest(_text(_canonical(value)))}"
        except ValueError as error:
            raise TypeError(
                f"The key of @task({self._option}=...) must be data, such as an id: {error}"
            ) from None

    def _named(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
        if not self._names:
            return []
        bound = self._signature.bind_partial(*args, **kwargs)
        bound.apply_defaults()
        values = map(bound.arguments.get, self._names)
        return [_default_of(value) if isinstance(value, FieldInfo) else value for value in values]


def _default_of(field: FieldInfo) -> Any:
    # A generated default is made in the worker, so it cannot tell calls apart.
    return None if field.default_factory else field.default


def _canonical(value: Any) -> Any:
    """JSON data that is the same for equal values, in any process."""
    match value:
        case BaseModel():
            return _canonical(dict(value))
        case Mapping():
            return {_text(_canonical(key)): _canonical(item) for key, item in value.items()}
        case set() | frozenset():
            return sorted(map(_canonical, value), key=_text)
        case list() | tuple():
            return list(map(_canonical, value))
        case Decimal():
            return str(value.as_integer_ratio() if value.is_finite() else value)
        case float() if value.is_integer():
            return int(value)
        case datetime() if value.tzinfo:
            return value.astimezone(UTC).isoformat()
        case _ if isinstance(value, SECRET_TYPES):
            return _canonical(value.get_secret_value())
        case _ if dataclasses.is_dataclass(type(value)):
            return {field.name: _canonical(getattr(value, field.name)) for field in dataclasses.fields(value)}
    return to_jsonable_python(value, bytes_mode="hex")


def _text(data: Any) -> str:
    return json.dumps(data, sort_keys=True)
