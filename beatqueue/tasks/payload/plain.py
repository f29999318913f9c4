"""Plain data: exactly the types that JSON has, which every Celery serializer carries unchanged."""

import marshal
from typing import Any

from pydantic_core import from_json, to_json

# marshal is a fast walk that tells 1 from 1.0 and a list from a tuple. This version of its format
# does not depend on which objects are shared.
_MARSHAL_VERSION = 2


def identical(plain: Any, value: Any) -> bool:
    """Whether `value` is `plain` over again: the same types, values and order throughout."""
    if type(plain) is not type(value):
        return False
    try:
        return marshal.dumps(value, _MARSHAL_VERSION) == marshal.dumps(plain, _MARSHAL_VERSION)
    except ValueError:
        return False


def is_plain(value: Any) -> bool:
    try:
        # First, because to_json would use up an iterator.
        marshal.dumps(value)
        return identical(from_json(to_json(value, inf_nan_mode="null")), value)
    except ValueError:
        return False


def detached(value: Any) -> Any:
    """A deep copy of a list or dict of built-in values; anything else as it is."""
    if type(value) not in (list, dict):
        return value
    try:
        copy = marshal.loads(marshal.dumps(value, _MARSHAL_VERSION))
        # marshal turns arrays and other buffers into bytes.
        return copy if copy == value else value
    except ValueError:
        return value


def has_type_tag(plain: Any) -> bool:
    """Whether a dict in `plain` is one that kombu's JSON reader would replace with another object."""
    if type(plain) is dict:
        return plain.keys() == {"__type__", "__value__"} or any(map(has_type_tag, plain.values()))
    return type(plain) is list and any(map(has_type_tag, plain))
