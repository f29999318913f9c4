"""What pydantic's lax conversion loses without a word: a number's digits, and a dict's entries."""

import dataclasses
from collections import deque
from collections.abc import Iterable, Mapping
from contextlib import suppress
from decimal import Decimal
from typing import Any

from pydantic import BaseModel

from beatqueue.tasks.payload.problems import SECRET_TYPES, Problem

_ROUNDED = Problem((), "a float cannot hold this number exactly; annotate int or Decimal, or call float()")
_MERGED = Problem(("key",), "two keys would become the same one")
_SEQUENCES = (list, tuple, deque)

type Parts = Iterable[tuple[Any, Any, Any]]


def loss(given: Any, converted: Any) -> Problem | None:
    """The first loss, if any. What a validator changes on purpose is none."""
    # An array's `==` has no truth value.
    with suppress(ValueError, ArithmeticError):
        if given is converted or given == converted:
            return None
    if type(converted) is float:
        return _ROUNDED if _rounding(given) == converted else None
    if isinstance(converted, SECRET_TYPES):
        inner = loss(given, converted.get_secret_value())
        return inner and Problem((), inner.reason)
    if isinstance(given, set | frozenset) or isinstance(converted, set | frozenset):
        return _among_members(given, converted)
    if isinstance(given, Mapping) and isinstance(converted, Mapping):
        if 0 < len(converted) < len(given) and not {*map(type, given)} <= {*map(type, converted)}:
            return _MERGED
        if problem := _among_members(given, converted):
            return Problem(("key",), problem.reason)
    for step, before, after in _parts(given, converted):
        if problem := loss(before, after):
            return Problem((step if type(step) in (str, int) else "value", *problem.path), problem.reason)
    return None


def _rounding(number: Any) -> float | None:
    """The float that `number` becomes, if that is another number. `Decimal("0.1")` and 0.1 are the same."""
    if not isinstance(number, int | Decimal):
        return None
    exact = Decimal(number)
    if not exact.is_finite():
        return None
    nearest = float(exact)
    return None if exact in (Decimal.from_float(nearest), Decimal(repr(nearest))) else nearest


def _among_members(given: Any, converted: Any) -> Problem | None:
    kinds = (*_SEQUENCES, set, frozenset, Mapping)
    if not (isinstance(given, kinds) and isinstance(converted, kinds)):
        return None
    floats = {member for member in converted if type(member) is float}
    return _ROUNDED if floats and not floats.isdisjoint(map(_rounding, given)) else None


def _parts(given: Any, converted: Any) -> Parts:
    """Each step into `given`, with what is there and what that became."""
    if isinstance(converted, BaseModel) and converted.__pydantic_root_model__:
        return [("root", given, vars(converted)["root"])]
    if isinstance(given, _SEQUENCES) and isinstance(converted, _SEQUENCES):
        return zip(range(len(given)), given, converted, strict=False)
    if not isinstance(given, Mapping):
        return ()
    if isinstance(converted, BaseModel):
        fields, values = type(converted).model_fields, vars(converted)
        aliases = {field.validation_alias: name for name, field in fields.items() if _is_flat(field)}
        converted = values | {alias: values.get(name) for alias, name in aliases.items()}
    elif dataclasses.is_dataclass(converted):
        converted = {each.name: getattr(converted, each.name, None) for each in dataclasses.fields(converted)}
    elif not isinstance(converted, Mapping):
        return ()
    elif len(given) == len(converted) and given.keys() != converted.keys():
        return zip(given, given.values(), converted.values(), strict=True)
    return ((key, value, converted[key]) for key, value in given.items() if key in converted)


def _is_flat(field: Any) -> bool:
    return isinstance(field.validation_alias, str)
