"""What a parent tells its children."""

from typing import Any, NamedTuple


class Orders(NamedTuple):
    """All that remote control can change. The first tells a child to start."""

    queues: list[str]
    # None if events are off altogether, and empty for all groups.
    event_groups: set[str] | None
    clock: int
    # By task: its `rate_limit`, `soft_time_limit` and `time_limit`.
    task_limits: dict[str, tuple[Any, Any, Any]]


class Revoked(NamedTuple):
    ids: list[str]
    stamps: dict[str, Any]


class Broadcast(NamedTuple):
    """The arguments of a kombu message. The parent subscribes, so that one child gets each."""

    fields: dict[str, Any]


type Order = Orders | Revoked | Broadcast
