"""What `Schedules` answers with. Times are aware, in UTC. Secrets are masked."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum
from typing import Any, Literal

from beatqueue.schedule.reports import RunState


class State(StrEnum):
    IDLE = "idle"
    RUNNING = "running"
    PAUSED = "paused"
    # By its definition, and not by a pause.
    DISABLED = "disabled"
    # It has had its last slot.
    FINISHED = "finished"
    # Its row cannot be read.
    REFUSED = "refused"


@dataclass(frozen=True, kw_only=True, slots=True)
class Schedule:
    id: str
    name: str
    description: str | None = None
    source: Literal["cron", "beat_schedule", "runtime"]
    task: str
    args: list[Any] = field(default_factory=list)
    kwargs: dict[str, Any] = field(default_factory=dict)
    options: dict[str, Any] = field(default_factory=dict)
    # A cron string, "@every 5m", an instant, or the class of a schedule object.
    schedule: str
    in_words: str
    timezone: str | None = None
    start: datetime | None = None
    end: datetime | None = None
    limit: int | None = None
    jitter_seconds: float | None = None
    timeout_seconds: float | None = None
    catch_up: str = "latest"
    overlap: bool = True
    # With any pause or resume taken into account.
    enabled: bool
    state: State
    # False while paused, True while resumed, and None while the definition decides.
    override: bool | None = None
    overridden_by: str | None = None
    overridden_at: datetime | None = None
    next_run_at: datetime | None = None
    # Of the latest run that succeeded or failed.
    last_run_at: datetime | None = None
    last_outcome: RunState | None = None
    last_duration_ms: float | None = None
    last_error: str | None = None
    failing_since: datetime | None = None
    # None if the database is away and they were never seen.
    total_runs: int | None = None
    total_failures: int | None = None
    refusal: str | None = None
    degraded: bool = False


@dataclass(frozen=True, kw_only=True, slots=True)
class Run:
    # Also its task id.
    id: str
    job_id: str
    # The slot or, for a manual run, when it was triggered.
    scheduled_at: datetime
    manual: bool
    outcome: RunState
    # None unless it succeeded or failed.
    success: bool | None
    finished: bool
    attempt: int | None = None
    started_at: datetime | None = None
    finished_at: datetime | None = None
    duration_ms: float | None = None
    worker: str | None = None
    error: str | None = None
    traceback: str | None = None
    result: Any = None
    logs: list[str] = field(default_factory=list)
    # One missed run stands for all slots up to this one.
    missed_through: datetime | None = None
    degraded: bool = False


@dataclass(frozen=True, slots=True)
class Change:
    at: datetime
    by: str
    action: str
    target: str
    detail: str | None


@dataclass(frozen=True, kw_only=True, slots=True)
class Health:
    # Why it cannot be used, or None.
    database_problem: str | None
    broker_problem: str | None
    has_live_scheduler: bool
    # "pid@host" of each. Unknown, and so empty, while the database is away.
    schedulers: list[str]
    # How long the oldest due slot has waited to be sent.
    lag_seconds: float | None


class Page[T](list[T]):
    """A list that knows how many there are on all pages, and whether it is only the last known state."""

    def __init__(self, items: Iterable[T] = (), total: int | None = None, degraded: bool = False) -> None:
        super().__init__(items)
        self.total = len(self) if total is None else total
        self.degraded = degraded
