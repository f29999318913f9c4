"""Whether a value survived the trip through JSON. Stricter than `==`, which lets 1 equal True."""

import dataclasses
from collections import deque
from datetime import date, datetime, time
from decimal import Decimal
from typing import Any
from uuid import UUID

from pydantic import BaseModel

from beatqueue.tasks.payload.problems import SECRET_TYPES, Problem

# For these, the same type and `==` are enough.
_SCALARS = frozenset({str, int, float, bool, type(None), Decimal, UUID, date})
_ALTERED = Problem((), "would not arrive equal after a trip through JSON")


def difference(sent: Any, arrived: Any) -> Problem | None:
    """The first thing that `arrived` has lost, if any."""
    kind: Any = type(sent)
    if kind is not type(arrived) and not _stands_in(sent, arrived):
        names = f"{kind.__name__} would arrive as {type(arrived).__name__}"
        return Problem((), f"{names}; annotate the exact type, or convert the value")
    if kind is dict:
        return _between_dicts(sent, arrived)
    if kind is list:
        return _between_sequences(sent, arrived)
    if isinstance(sent, BaseModel):
        return _between_models(sent, arrived)
    if isinstance(sent, dict):
        return _between_dicts(sent, arrived)
    if isinstance(sent, list | tuple | deque):
        return _between_sequences(sent, arrived)
    if isinstance(sent, set | frozenset):
        return _between_members(sent, arrived)
    if isinstance(sent, datetime | time):
        # `==` is false between zones during a repeated hour, and true whatever the offsets.
        same_clock = sent.replace(tzinfo=None) == arrived.replace(tzinfo=None)
        # A time with a named zone has no offset, and would arrive naive.
        same_zone = sent.utcoffset() == arrived.utcoffset() and (sent.tzinfo is None) == (
            arrived.tzinfo is None
        )
        return None if same_clock and same_zone else _ALTERED
    if isinstance(sent, SECRET_TYPES):
        inner = difference(sent.get_secret_value(), arrived.get_secret_value())
        return inner and Problem((), inner.reason)
    if dataclasses.is_dataclass(kind):
        return _between_fields(_attributes(sent), _attributes(arrived))
    if kind.__eq__ is object.__eq__ and sent is not arrived and hasattr(sent, "__dict__"):
        return _between_dicts(vars(sent), vars(arrived))
    return None if sent == arrived else _ALTERED


def _stands_in(sent: Any, arrived: Any) -> bool:
    """A whole number in a dataclass's float field, or a frozen clock's datetime subclass."""
    if type(sent) is int:
        return type(arrived) in (float, Decimal)
    return isinstance(sent, datetime) and type(arrived) is datetime


def _attributes(instance: Any) -> dict[str, Any]:
    return {field.name: getattr(instance, field.name, None) for field in dataclasses.fields(instance)}


def _between_models(sent: BaseModel, arrived: BaseModel) -> Problem | None:
    # The arrived model's keys, since the sent one may also hold cached properties.
    problem = _between_fields(sent.__dict__, arrived.__dict__)
    if not problem and (sent.__pydantic_extra__ or arrived.__pydantic_extra__):
        problem = _between_dicts(sent.__pydantic_extra__ or {}, arrived.__pydantic_extra__ or {})
    if not problem and sent.__pydantic_private__ != arrived.__pydantic_private__:
        problem = Problem((), "its private attributes would be lost; make them fields")
    return problem


def _between_fields(sent: dict[Any, Any], arrived: dict[Any, Any]) -> Problem | None:
    for key, after in arrived.items():
        before = sent.get(key, after)
        if type(before) is type(after) and type(after) in _SCALARS and before == after:
            continue
        if problem := difference(before, after):
            return Problem((key if type(key) in (str, int) else "value", *problem.path), problem.reason)
    return None


def _between_sequences(sent: Any, arrived: Any) -> Problem | None:
    if len(sent) != len(arrived):
        return _ALTERED
    for index, (before, after) in enumerate(zip(sent, arrived, strict=True)):
        if problem := difference(before, after):
            return Problem((index, *problem.path), problem.reason)
    return None


def _between_dicts(sent: dict[Any, Any], arrived: dict[Any, Any]) -> Problem | None:
    if not {*map(type, sent), *map(type, arrived)} <= {str} or sent.keys() != arrived.keys():
        problem = _between_sequences(list(sent), list(arrived))
        if problem:
            return Problem(("key",), problem.reason)
    return _between_fields(sent, arrived)


def _between_members(sent: Any, arrived: Any) -> Problem | None:
    if sent != arrived:
        return _ALTERED
    twins = {member: member for member in arrived}
    return next(filter(None, (difference(member, twins[member]) for member in sent)), None)
