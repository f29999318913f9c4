"""Choosing tasks. A task must match every field that is given, so an empty filter matches all."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime
from fnmatch import fnmatchcase

from beatqueue.broker.dead_letters import Reason
from beatqueue.queues.records import server_time


@dataclass(frozen=True, kw_only=True)
class TaskFilter:
    """`task` may hold `*` and `?`. `since` and `until` are aware, and bound when it is due or ended."""

    # An empty collection matches nothing.
    ids: Collection[str] | None = None
    queue: str | None = None
    task: str | None = None
    since: datetime | None = None
    until: datetime | None = None

    def __post_init__(self) -> None:
        if self.ids is not None:
            given = [self.ids] if isinstance(self.ids, str) else self.ids
            object.__setattr__(self, "ids", frozenset().union(*(spellings_of(str(name)) for name in given)))
        for name in ("since", "until"):
            if (time := getattr(self, name)) is not None and time.utcoffset() is None:
                raise ValueError(
                    f"{name} has no time zone. Give an aware datetime, such as datetime.now(UTC)."
                )

    def admits(self, task: str | None, time: int) -> bool:
        if self.task is not None and task != self.task and not fnmatchcase(task or "", self.task):
            return False
        if self.since is not None and time < server_time(self.since):
            return False
        return self.until is None or time <= server_time(self.until)


@dataclass(frozen=True, kw_only=True)
class DeadFilter(TaskFilter):
    """`ids` are of tasks or letters. `error` is any part of the text. The times bound when a task died."""

    reason: str | None = None
    error: str | None = None
    # The key of an `ErrorGroup`.
    group: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.reason is not None:
            reason = "-".join(self.reason.lower().replace("_", " ").split())
            if reason not in Reason:
                raise ValueError(f"{self.reason!r} is not a reason. They are: {', '.join(Reason)}.")
            object.__setattr__(self, "reason", reason)
        if self.error is not None and not self.error.strip():
            raise ValueError("The error text to look for is empty. Give some text, or leave it out.")


def spellings_of(task_id: str) -> set[str]:
    """Ids are case-sensitive, but a UUID that went through another system may come back in capitals."""
    trimmed = task_id.strip()
    is_uuid = len(trimmed) == 36 and trimmed.count("-") == 4
    return {task_id, trimmed, trimmed.lower() if is_uuid else trimmed} - {""}
