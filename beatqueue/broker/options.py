"""The keys of `broker_transport_options` that beatqueue reads. Other keys are left alone."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Annotated, Any, Literal, Self

import msgspec

from beatqueue.broker.errors import ConfigurationError

_MINIMUMS = {
    "lease_seconds": 0.5,
    "publish_timeout": 0.01,
    "max_deliveries": 1,
    "unknown_task_seconds": 0,
    "visibility_timeout": 0,
    "wait_for_replicas": 0,
}
_DURABILITY_LEVELS = ("check", "strict", "off")
MAX_PARTITIONS = 16

type _PartitionCount = Annotated[int, msgspec.Meta(ge=1, le=MAX_PARTITIONS)]


@dataclass(frozen=True)
class Options:
    lease_seconds: float = 10
    publish_timeout: float = 2
    max_deliveries: int = 5
    durability: Literal["check", "strict", "off"] = "check"
    unknown_task_seconds: float = 600
    server_side_delays: bool = True
    wait_for_replicas: int = 0
    # Pairs of a queue and its number of partitions. Only Cluster has any use for them.
    partitions: tuple[tuple[str, int], ...] = ()

    # Stock's names and meanings.
    global_keyprefix: str = ""
    sep: str = "\x06\x16"
    priority_steps: tuple[int, ...] = (0, 3, 6, 9)
    fanout_prefix: bool | str = True
    fanout_patterns: bool = True
    visibility_timeout: float = 3600
    unacked_key: str = "unacked"
    unacked_index_key: str = "unacked_index"

    @classmethod
    def read(cls, given: Mapping[str, Any]) -> Self:
        named = (field for field in fields(cls) if given.get(field.name) is not None)
        return cls(**{field.name: _convert(field.name, given[field.name], field.type) for field in named})


def _convert(name: str, given: Any, kind: Any) -> Any:
    def refuse(expected: str) -> ConfigurationError:
        return ConfigurationError(f"broker_transport_options[{name!r}] is {given!r}. It must be {expected}.")

    if name == "durability":
        level = "off" if given is False else str(given).strip().lower()
        if level not in _DURABILITY_LEVELS:
            raise refuse("'check', 'strict' or 'off'")
        return level
    if name == "partitions":
        try:
            counts = msgspec.convert(given, dict[str, _PartitionCount], strict=False)
        except msgspec.ValidationError:
            raise refuse(
                f"a dict such as {{'emails': 4}}, with 1 to {MAX_PARTITIONS} for each queue"
            ) from None
        return tuple(sorted((queue, count) for queue, count in counts.items() if count > 1))
    if name == "wait_for_replicas" and isinstance(given, bool):
        return int(given)
    if name == "priority_steps":
        try:
            return tuple(sorted({int(step) for step in given})) or (0,)
        except TypeError, ValueError:
            raise refuse("a list of whole numbers, such as [0, 3, 6, 9]") from None

    value = given.total_seconds() if hasattr(given, "total_seconds") else given
    if isinstance(value, str) and kind in (int, float, bool):
        value = value.strip().lower()
    minimum = _MINIMUMS.get(name)
    number = f"a {'whole number' if kind is int else 'number of seconds'}, {minimum} or more"
    try:
        value = msgspec.convert(value, kind, strict=False)
    except msgspec.ValidationError:
        raise refuse(number if minimum is not None else "text" if kind is str else "True or False") from None
    if minimum is not None and not minimum <= value < math.inf:
        raise refuse(number)
    return value
