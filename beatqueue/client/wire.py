"""The API's JSON, for server and client alike. Its records are those of `Queues` and `Schedules`."""

from datetime import datetime, timedelta
from typing import Annotated, Any, Literal

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field, StrictBool, StrictInt
from pydantic.alias_generators import to_camel

from beatqueue.queues.records import (
    CompletedTask,
    DeadLetter,
    DelayedTask,
    Depth,
    ErrorGroup,
    Rollback,
    ServerHealth,
    Throughput,
    Whereabouts,
    Worker,
)
from beatqueue.schedule.refusals import Refusal
from beatqueue.schedule.reports import RunState
from beatqueue.schedule.views import Change, Run, Schedule

MAX_IDS = 10_000
MAX_JOBS_PER_REQUEST = 10_000
MAX_FILTER_LENGTH = 1000

_CONFIG = ConfigDict(
    alias_generator=to_camel,
    validate_by_name=True,
    serialize_by_alias=True,
    ser_json_timedelta="float",
    json_schema_serialization_defaults_required=True,
    use_attribute_docstrings=True,
    frozen=True,
)
_Text = Annotated[str, Field(max_length=MAX_FILTER_LENGTH)]


class Answer(BaseModel):
    """Unknown fields are ignored, so that a client can be older than its server."""

    model_config = _CONFIG


class Question(BaseModel):
    """Unknown fields are refused, so that a misspelt filter cannot match everything."""

    model_config = _CONFIG | ConfigDict(extra="forbid", allow_inf_nan=False)


class Problem(Answer):
    code: str
    message: str
    details: Any = None


class Failure(Answer):
    error: Problem


# Schedules


class Jobs(Answer):
    jobs: list[Schedule]
    total: int
    """On all pages."""
    skipped: int
    """How many jobs were refused, and how many files failed to load."""
    rejected: list[Refusal]
    outcomes: dict[str, list[RunState]]
    """If asked for: how each job's latest runs ended, newest first."""
    degraded: bool
    """The database cannot be read, and this is the last known state."""


class OneJob(Answer):
    job: Schedule
    degraded: bool


class Triggered(Answer):
    run_id: str
    log: Run
    job: Schedule


class Logs(Answer):
    logs: list[Run]
    degraded: bool


class OneLog(Answer):
    log: Run


class Slots(Answer):
    slots: list[datetime]


class Changes(Answer):
    changes: list[Change]


class Switch(Question):
    enabled: StrictBool | None
    """True resumes, false pauses, and null leaves it to the job's definition."""


class Definition(Question):
    """The arguments of `Schedules.upsert`. A duration is seconds, or text such as "15m"."""

    task: str
    cron: str | None = None
    every: float | str | None = None
    at: str | None = None
    timezone: str | None = None
    args: list[Any] | None = None
    kwargs: dict[str, Any] | None = None
    queue: str | None = None
    options: dict[str, Any] | None = None
    name: str | None = None
    description: str | None = None
    start: str | None = None
    end: str | None = None
    limit: StrictInt | None = None
    jitter: float | str | None = None
    catch_up: bool | float | str | None = None
    overlap: bool | str | None = None
    dst: str | None = None
    enabled: StrictBool | None = None


class NamedDefinition(Definition):
    id: str


class Definitions(Question):
    jobs: Annotated[list[NamedDefinition], Field(max_length=MAX_JOBS_PER_REQUEST)]


# Queues


class Depths(Answer):
    queues: list[Depth]


class OneDepth(Answer):
    queue: Depth


class Throughputs(Answer):
    queues: list[Throughput]


class Ages(Answer):
    minutes: dict[datetime, dict[str, timedelta]]


class Workers(Answer):
    workers: list[Worker]


class DeadLetters(Answer):
    letters: list[DeadLetter]
    total: int


class ErrorGroups(Answer):
    groups: list[ErrorGroup]
    total: int
    letters: int
    """In all the groups."""


class DelayedTasks(Answer):
    tasks: list[DelayedTask]
    total: int


class CompletedTasks(Answer):
    tasks: list[CompletedTask]
    total: int


class Found(Answer):
    task: Whereabouts


class Changed(Answer):
    changed: int


class RolledBack(Answer):
    rollback: Rollback
    complete: bool


class Pause(Question):
    paused: StrictBool


class QueueLimit(Question):
    """With neither field, the limit is lifted."""

    concurrency: StrictInt | None = None
    rate: tuple[StrictInt, timedelta] | None = None
    """At most so many starts in so many seconds."""


class RollbackOptions(Question):
    dry_run: StrictBool


class TaskQuery(Question):
    """A task must match each field that is given."""

    ids: Annotated[list[_Text], Field(max_length=MAX_IDS)] | None = None
    queue: _Text | None = None
    task: _Text | None = None
    """A name, in which `*` stands for anything."""
    since: AwareDatetime | None = None
    until: AwareDatetime | None = None


class DeadQuery(TaskQuery):
    reason: _Text | None = None
    error: _Text | None = None
    """Any part of the error's text."""
    group: _Text | None = None
    """The key of a group of errors."""


class TaskChoice(TaskQuery):
    all: StrictBool = False
    """Needed if there is no filter."""


class DeadChoice(DeadQuery, TaskChoice):
    pass


# The whole


type Status = Literal["ok", "degraded", "down"]
type Topic = Literal[
    "broker_away",
    "database_away",
    "no_scheduler",
    "scheduler_late",
    "no_worker",
    "no_consumer",
    "queue_late",
    "queue_paused",
    "orphaned_tasks",
    "unsafe_server",
    "failing_job",
    "refused_job",
    "dead_letters",
]


class Concern(Answer):
    """Something that needs attention. It may be about a queue, a job, or a group of dead letters."""

    topic: Topic
    severe: bool
    title: str
    detail: str
    since: datetime | None = None
    queue: str | None = None
    job: str | None = None
    group: str | None = None
    reason: str | None = None


class Health(Answer):
    status: Status
    """Down if the broker is away, and degraded if the database is."""
    broker_problem: str | None
    database_problem: str | None
    has_live_scheduler: bool
    schedulers: list[str]
    lag_seconds: float | None


class Overview(Answer):
    """What cannot be read now is null."""

    concerns: list[Concern]
    health: Health
    jobs: dict[str, int] | None
    """How many are in each state, how many are `failing`, and the `total`."""
    queues: list[Depth] | None
    workers: list[Worker] | None
    server: ServerHealth | None


class Pulse(Answer):
    status: Status
