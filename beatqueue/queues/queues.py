"""`Queues`: what the command line, the API and scripts use."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from functools import cached_property
from itertools import batched, islice
from typing import Any, Self

from beatqueue.broker import bindings, census, dead_letters, interventions
from beatqueue.broker.dead_letters import Letter
from beatqueue.broker.durability import read_facts
from beatqueue.broker.limits import set_queue_limit
from beatqueue.broker.partitions import lanes_of
from beatqueue.queues import delayed, letters, replaying
from beatqueue.queues.connection import has_switched, open_server
from beatqueue.queues.delayed import Entry
from beatqueue.queues.depths import read_depths, read_workers
from beatqueue.queues.errors import NotSwitched
from beatqueue.queues.filters import DeadFilter, TaskFilter, spellings_of
from beatqueue.queues.finding import locate
from beatqueue.queues.grouping import Grouper
from beatqueue.queues.health import health_of
from beatqueue.queues.limits import as_rule
from beatqueue.queues.names import Names
from beatqueue.queues.privacy import discreet
from beatqueue.queues.records import (
    CompletedTask,
    DeadLetter,
    DelayedTask,
    Depth,
    ErrorGroup,
    Progress,
    Rollback,
    ServerHealth,
    Throughput,
    Whereabouts,
    Worker,
    moment,
)
from beatqueue.queues.throughput import read_ages, read_throughput
from beatqueue.transport.errors import as_kombu_errors

CHANGES_PER_CALL = 100


def _unreported(done: int, total: int) -> None:
    pass


class Queues:
    """The queues of a Celery app whose broker is Valkey or Redis, on our transport or on stock's.

    If the server is away, every method raises kombu's `OperationalError` within `publish_timeout`.
    Nothing is a snapshot: workers go on while it is read. `where` is a filter, or one id.
    """

    def __init__(self, app: Any) -> None:
        self._app = app
        self._server = open_server(app)
        self._names = Names(app, self._server)
        self._grouper = Grouper(self._server)

    def close(self) -> None:
        self._server.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @as_kombu_errors
    def now(self) -> datetime:
        """The server's clock, which all the times here are on."""
        return moment(self._server.now())

    # Queues

    @as_kombu_errors
    def names(self) -> list[str]:
        return self._names.all()

    @as_kombu_errors
    def depths(self) -> list[Depth]:
        return read_depths(self._server, self._names.all())

    @as_kombu_errors
    def depth(self, queue: str) -> Depth:
        return read_depths(self._server, [self._names.require(queue)])[0]

    @as_kombu_errors
    def lists(self, queue: str) -> list[str]:
        """The keys of its ready tasks, for autoscalers and exporters. It need not exist yet."""
        server = self._server
        return [server.shard_of(lane).tagged(server.keys.ready(lane)) for lane in lanes_of(server, [queue])]

    @as_kombu_errors
    def pause(self, queue: str) -> None:
        """Workers fetch no more from it, but finish what they hold. Stock workers take no notice."""
        interventions.set_paused(self._server, self._switched(queue), True)

    @as_kombu_errors
    def resume(self, queue: str) -> None:
        interventions.set_paused(self._server, self._names.require(queue), False)

    @as_kombu_errors
    def purge(self, queue: str) -> int:
        """Delete its ready and delayed tasks. What workers hold, and dead letters, stay."""
        return bindings.purge(self._server, self._names.require(queue))

    @as_kombu_errors
    def limit(
        self, queue: str, *, concurrency: int | None = None, rate: tuple[int, timedelta] | None = None
    ) -> None:
        """Replace the queue's limit, which holds across all workers. With neither argument, lift it."""
        rule = as_rule(concurrency, rate)
        set_queue_limit(
            self._server, self._switched(queue) if concurrency or rate else self._names.require(queue), rule
        )

    @as_kombu_errors
    def throughput(self, minutes: int = 60) -> list[Throughput]:
        """As beatqueue workers count it. One that is killed loses its last second."""
        return read_throughput(self._server, self._names.all(), minutes)

    @as_kombu_errors
    def ages(self, minutes: int = 60) -> dict[datetime, dict[str, timedelta]]:
        """By minute, oldest first: each queue's largest `oldest_age`, as seen about every ten seconds."""
        return read_ages(self._server, minutes)

    # Dead letters

    @as_kombu_errors
    def dead(
        self, where: DeadFilter | str | None = None, *, limit: int | None = None, offset: int = 0
    ) -> list[DeadLetter]:
        """Newest first."""
        found = letters.select(self._server, self._filter(DeadFilter, where))
        return self._masked(letters.describe(self._server, _page(found, limit, offset)))

    @as_kombu_errors
    def count_dead(self, where: DeadFilter | str | None = None) -> int:
        return letters.count(self._server, self._filter(DeadFilter, where))

    @as_kombu_errors
    def dead_by_error(self, where: DeadFilter | None = None) -> list[ErrorGroup]:
        """The largest group first."""
        return self._grouper.groups(self._filter(DeadFilter, where))

    @as_kombu_errors
    def raw_message(self, letter: DeadLetter) -> bytes | None:
        """The whole message, in which nothing is masked. None if the letter has gone."""
        return letters.read_message(self._server, letter)

    @as_kombu_errors
    def replay(self, where: DeadFilter | str, progress: Progress = _unreported) -> int:
        """Queue them again, oldest first, under the same task ids and with all their retries.

        A stored failure, a past `expires` and an earlier revoke are cleared. A chord that has
        failed stays failed.
        """
        found = self._letters(where)
        return _in_steps(found, lambda some: replaying.replay(self._app, self._server, some), progress)

    @as_kombu_errors
    def delete_dead(self, where: DeadFilter | str, progress: Progress = _unreported) -> int:
        def delete(found: Sequence[Letter]) -> int:
            return sum(
                dead_letters.delete(self._server, box, [letter.id for letter in some])
                for box, some in letters.by_box(found).items()
            )

        return _in_steps(self._letters(where), delete, progress)

    # Delayed tasks

    @as_kombu_errors
    def delayed(
        self, where: TaskFilter | str | None = None, *, limit: int | None = None, offset: int = 0
    ) -> list[DelayedTask]:
        """Those that wait on the server, soonest first."""
        found = delayed.select(self._server, self._filter(TaskFilter, where))
        return self._masked(map(delayed.describe, _page(found, limit, offset)))

    @as_kombu_errors
    def count_delayed(self, where: TaskFilter | str | None = None) -> int:
        return delayed.count(self._server, self._filter(TaskFilter, where))

    @as_kombu_errors
    def run_now(self, where: TaskFilter | str, progress: Progress = _unreported) -> int:
        """Put delayed tasks at the front of their queues. Those that wait for a limit go on waiting."""
        return _in_steps(self._entries(where), lambda some: delayed.run_now(self._server, some), progress)

    @as_kombu_errors
    def cancel(self, where: TaskFilter | str, progress: Progress = _unreported) -> int:
        """Revoke delayed tasks. The next worker of their queue stores their state as REVOKED."""
        return _in_steps(self._entries(where), lambda some: delayed.cancel(self._server, some), progress)

    # Completed tasks

    @as_kombu_errors
    def completed(
        self, where: TaskFilter | str | None = None, *, limit: int | None = None, offset: int = 0
    ) -> list[CompletedTask]:
        """Those of tasks that set `keep_completed`, newest first."""
        found = letters.select(self._server, self._filter(TaskFilter, where))
        return self._masked(letters.describe_completed(self._server, _page(found, limit, offset)))

    @as_kombu_errors
    def count_completed(self, where: TaskFilter | str | None = None) -> int:
        return letters.count(self._server, self._filter(TaskFilter, where))

    # The whole broker

    @as_kombu_errors
    def server(self) -> ServerHealth:
        return health_of(read_facts(self._server))

    @as_kombu_errors
    def workers(self) -> list[Worker]:
        """Stock workers leave no trace on the server, so they are not among them."""
        return read_workers(self._server)

    @as_kombu_errors
    def find(self, task_id: str) -> Whereabouts:
        """Reads every ready message on the server, a page at a time."""
        if not (task_id := str(task_id)).strip():
            raise ValueError("The task id is empty.")
        queues = self._names.all()
        for spelling in sorted(spellings_of(task_id), reverse=True):
            if found := locate(self._app, self._server, queues, spelling):
                break
        return self._masked([found])[0]

    @as_kombu_errors
    def rollback(self, *, dry_run: bool = False, progress: Progress = _unreported) -> Rollback:
        """Return delayed and orphaned tasks to stock's lists. May wait one lease. Safe to repeat."""
        # It loads Celery's worker, which nothing else here needs.
        from beatqueue.queues.rollback import roll_back

        return roll_back(self._app, self._server, self._names.all(), dry_run, progress)

    def _masked[R](self, records: Iterable[R]) -> list[R]:
        return [discreet(self._tasks, record) for record in records]

    @cached_property
    def _tasks(self) -> Mapping[str, Any]:
        """Their signatures tell which arguments are secrets."""
        self._app.loader.import_default_modules()
        return self._app.tasks  # type: ignore[no-any-return]

    def _switched(self, queue: str) -> str:
        queue = self._names.require(queue)
        if not has_switched(self._app) and queue not in census.declared_queues(self._server):
            raise NotSwitched(
                f"{queue!r} was not changed, since stock workers would take no notice. "
                "Set broker_transport to 'beatqueue:Transport' first."
            )
        return queue

    def _filter[F: TaskFilter](self, kind: type[F], where: F | str | None) -> F:
        if where is None:
            return kind()
        if not isinstance(where, TaskFilter):
            return kind(ids=[str(where)])
        if type(where) is not kind:
            raise TypeError(f"This takes a {kind.__name__}, not a {type(where).__name__}.")
        return where if where.queue is None else replace(where, queue=self._names.require(where.queue))

    def _letters(self, where: DeadFilter | str) -> list[Letter]:
        return list(letters.select(self._server, self._filter(DeadFilter, _given(where))))[::-1]

    def _entries(self, where: TaskFilter | str) -> list[Entry]:
        found = delayed.select(self._server, self._filter(TaskFilter, _given(where)))
        return [(item.lane, item.entry) for item in found]


def _given[T](where: T | None) -> T:
    """A missing id, such as that of an invalid message, must not mean all."""
    if where is None:
        raise TypeError("Give an id or a filter. An empty filter matches everything.")
    return where


def _page[T](items: Iterable[T], limit: int | None, offset: int) -> Iterable[T]:
    if offset < 0 or (limit or 0) < 0:
        raise ValueError("limit and offset cannot be negative.")
    return islice(items, offset, None if limit is None else offset + limit)


def _in_steps[T](items: Sequence[T], change: Callable[[Sequence[T]], int], progress: Progress) -> int:
    changed = done = 0
    for some in batched(items, CHANGES_PER_CALL, strict=False):
        changed += change(some)
        done += len(some)
        progress(done, len(items))
    return changed
