"""What `Queues` returns. Times are in UTC, and secrets in arguments and errors are masked."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Literal

_EPOCH = datetime.fromtimestamp(0, UTC)

# Called with how many are done, and how many there are.
type Progress = Callable[[int, int], None]
type State = Literal[
    "ready", "delayed", "prefetched", "running", "orphaned", "held-by-stock", "dead", "completed"
]


@dataclass(frozen=True, slots=True)
class Limit:
    """On a queue, across all workers."""

    concurrency: int | None = None
    # At most so many starts in any period of that length.
    rate: tuple[int, timedelta] | None = None


@dataclass(frozen=True, slots=True)
class Depth:
    queue: str
    ready: int
    # Waiting on the server, for their time or for a limit of their own.
    delayed: int
    running: int
    # Fetched and not started. It includes all that stock workers hold, since they do not tell.
    prefetched: int
    # Held by a worker whose lease has run out, until another worker or a scheduler recovers it.
    orphaned: int
    dead: int
    # Dead letters that their bounds have dropped, ever.
    trimmed: int
    # How long the oldest ready task has been ready. Stock producers do not record it.
    oldest_age: timedelta | None
    # Live beatqueue consumers. Stock workers leave no trace on the server.
    consumers: int
    paused: bool
    limit: Limit | None = None


@dataclass(frozen=True, slots=True)
class DeadLetter:
    # Unlike a task id, which an invalid message lacks, it is unique.
    id: str
    task_id: str | None
    task: str | None
    queue: str
    reason: str
    error: str
    traceback: str
    worker: str
    died_at: datetime
    args: str | None
    kwargs: str | None


@dataclass(frozen=True, slots=True)
class ErrorGroup:
    """Dead letters of one task whose errors differ only in numbers and ids."""

    # For `DeadFilter(group=)`.
    key: str
    count: int
    task: str | None
    reason: str
    queues: tuple[str, ...]
    first_at: datetime
    last_at: datetime
    # These are of the latest letter.
    error: str
    letter_id: str


@dataclass(frozen=True, slots=True)
class DelayedTask:
    task_id: str | None
    task: str | None
    queue: str
    # None if it waits for a concurrency or rate limit.
    due_at: datetime | None
    sent_at: datetime | None
    args: str | None
    kwargs: str | None


@dataclass(frozen=True, slots=True)
class CompletedTask:
    task_id: str | None
    task: str | None
    queue: str
    worker: str
    completed_at: datetime
    args: str | None
    kwargs: str | None


@dataclass(frozen=True, slots=True)
class Ends:
    """How many runs ended in each way."""

    completed: int
    retried: int
    dead: int


@dataclass(frozen=True, slots=True)
class Throughput:
    queue: str
    ever: Ends
    recent: Ends
    # The parts of `recent`, each with its start, oldest first. The last is still under way.
    minutes: tuple[tuple[datetime, Ends], ...]


@dataclass(frozen=True, slots=True)
class Sighting:
    """One message of a task."""

    state: State
    queue: str
    task: str | None
    args: str | None
    kwargs: str | None
    sent_at: datetime | None = None
    due_at: datetime | None = None
    worker: str | None = None
    letter: DeadLetter | None = None


@dataclass(frozen=True, slots=True)
class Whereabouts:
    """False if nothing is known of the task."""

    task_id: str
    sightings: tuple[Sighting, ...]
    revoked_at: datetime | None
    # The result backend's state, if it has one that can be read without unpickling.
    result: str | None

    def __bool__(self) -> bool:
        return bool(self.sightings or self.revoked_at or self.result)


@dataclass(frozen=True, slots=True)
class Worker:
    """A live beatqueue consumer."""

    name: str
    queues: tuple[str, ...]
    running: int
    prefetched: int


@dataclass(frozen=True, slots=True)
class Risk:
    topic: Literal["server", "eviction", "persistence", "memory"]
    problem: str
    fix: str
    # Whether tasks can be lost or refused as things stand.
    severe: bool


@dataclass(frozen=True, slots=True)
class ServerHealth:
    """What the server does not report is None, and so is a memory limit that is not set."""

    product: str | None
    version: str | None
    policy: str | None
    aof: bool | None
    used_bytes: int | None
    limit_bytes: int | None
    risks: tuple[Risk, ...]


@dataclass(frozen=True, slots=True)
class Rollback:
    """What was done or, in a dry run, what would be."""

    dry_run: bool
    # Delayed tasks that went to their queues. Stock workers hold them until their ETA.
    delayed: int
    # Tasks that lost workers held. They went back, unless they acknowledge early and may have started.
    orphaned: int
    # How many of those may have started.
    interrupted: int
    # Revoked tasks that were made to expire, since stock workers do not know of the revoke.
    revoked: int
    # Dead tasks whose result, errbacks and chord had yet to hear of it.
    announced: int
    unannounced: tuple[str, ...]
    dead_letters: int
    paused_queues: tuple[str, ...]
    limited_queues: tuple[str, ...]
    live_workers: tuple[str, ...]
    live_schedulers: int
    # The queues that live workers still serve, which were left as they are.
    skipped_queues: tuple[str, ...]

    @property
    def complete(self) -> bool:
        return not (self.live_workers or self.live_schedulers or self.unannounced)


def moment(server_time: int) -> datetime:
    return _EPOCH + timedelta(microseconds=min(server_time, _LATEST))


def server_time(moment: datetime) -> int:
    return (moment - _EPOCH) // timedelta(microseconds=1)


# An ETA may be the last moment of year 9999, which no time zone to the east can show.
_LATEST = server_time(datetime(9999, 12, 30, tzinfo=UTC))
