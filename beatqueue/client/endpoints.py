"""Every route of the API, as a method."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import fields
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any, Unpack

from beatqueue.client import wire
from beatqueue.client.calls import Call, endpoint, segment
from beatqueue.queues.filters import DeadFilter, TaskFilter
from beatqueue.queues.records import Depth, Rollback, Throughput, Whereabouts, Worker
from beatqueue.schedule.views import Change, Run, Schedule

if TYPE_CHECKING:
    from beatqueue.schedule.api.specs import Spec

API = "api/admin"
DEFAULT_PAGE = 100
DEFAULT_WAIT_SECONDS = 60.0
# A change by filter, or a search of all ready tasks, can be long work.
SLOW_WORK_SECONDS = 300.0


class Endpoints:
    """They raise `ApiError`. `where` is a filter or one id, as for `Queues`."""

    # Schedules

    @endpoint
    def jobs(
        self,
        *,
        search: str | None = None,
        state: str | None = None,
        limit: int = DEFAULT_PAGE,
        offset: int = 0,
        outcomes: int = 0,
    ) -> Call[wire.Jobs]:
        """With `outcomes`, also how each job's latest runs ended."""
        query = {"search": search, "state": state, "limit": limit, "offset": offset, "outcomes": outcomes}
        return Call("GET", f"{API}/cron", wire.Jobs.model_validate_json, query)

    @endpoint
    def declared_jobs(self, *, limit: int = DEFAULT_PAGE, offset: int = 0) -> Call[wire.Jobs]:
        """What the code of the API's own process declares."""
        return Call(
            "GET", f"{API}/declared", wire.Jobs.model_validate_json, {"limit": limit, "offset": offset}
        )

    @endpoint
    def job(self, id: str) -> Call[Schedule]:
        return Call("GET", _job(id), _read_job)

    @endpoint
    def preview(self, id: str, count: int = 5) -> Call[list[datetime]]:
        return Call("GET", f"{_job(id)}/preview", _part(wire.Slots, lambda a: a.slots), {"count": count})

    @endpoint
    def logs(
        self, id: str, limit: int = 50, *, before: datetime | None = None, outcome: str | Iterable[str] = ()
    ) -> Call[wire.Logs]:
        """Newest first. For the next page, give the last one's `scheduled_at` as `before`."""
        query = {
            "limit": limit,
            "before": before,
            "outcome": [outcome] if isinstance(outcome, str) else [*outcome],
        }
        return Call("GET", f"{_job(id)}/logs", wire.Logs.model_validate_json, query)

    @endpoint
    def run(self, run_id: str) -> Call[Run]:
        return Call("GET", f"{API}/runs/{segment(run_id)}", _part(wire.OneLog, lambda a: a.log))

    @endpoint
    def trigger(self, id: str, *, wait: float | bool = True) -> Call[Run]:
        """The run as it is after up to `wait` seconds. One that failed is returned, not raised."""
        seconds = DEFAULT_WAIT_SECONDS if wait is True else float(wait)
        read = _part(wire.Triggered, lambda a: a.log)
        return Call("POST", f"{_job(id)}/trigger", read, {"wait": seconds}, extra_seconds=seconds)

    @endpoint
    def pause(self, id: str) -> Call[Schedule]:
        return Call("PUT", _job(id), _read_job, body={"enabled": False})

    @endpoint
    def resume(self, id: str) -> Call[Schedule]:
        return Call("PUT", _job(id), _read_job, body={"enabled": True})

    @endpoint
    def reset(self, id: str) -> Call[Schedule]:
        return Call("PUT", _job(id), _read_job, body={"enabled": None})

    @endpoint
    def upsert(self, id: str, task: str, **spec: Unpack[Spec]) -> Call[Schedule]:
        return Call("PUT", f"{_job(id)}/definition", _read_job, body={"task": task, **spec})

    @endpoint
    def upsert_many(self, specs: Iterable[Mapping[str, Any]]) -> Call[int]:
        """All are stored or none. Returns how many changed."""
        return Call("POST", f"{API}/cron", _read_count, body={"jobs": list(map(dict, specs))})

    @endpoint
    def remove(self, id: str) -> Call[int]:
        return Call("DELETE", _job(id), _read_count)

    @endpoint
    def changes(self, id: str | None = None, *, limit: int = 50, offset: int = 0) -> Call[list[Change]]:
        """Who changed what, newest first."""
        query = {"target": id, "limit": limit, "offset": offset}
        return Call("GET", f"{API}/changes", _part(wire.Changes, lambda a: a.changes), query)

    # Queues

    @endpoint
    def queues(self) -> Call[list[Depth]]:
        return Call("GET", f"{API}/queues", _part(wire.Depths, lambda a: a.queues))

    @endpoint
    def queue(self, name: str) -> Call[Depth]:
        return Call("GET", _queue(name), _read_queue)

    @endpoint
    def pause_queue(self, name: str) -> Call[Depth]:
        return Call("PUT", _queue(name), _read_queue, body={"paused": True})

    @endpoint
    def resume_queue(self, name: str) -> Call[Depth]:
        return Call("PUT", _queue(name), _read_queue, body={"paused": False})

    @endpoint
    def limit_queue(
        self, name: str, *, concurrency: int | None = None, rate: tuple[int, timedelta] | None = None
    ) -> Call[Depth]:
        """With neither argument, lift the limit."""
        return Call(
            "PUT", f"{_queue(name)}/limit", _read_queue, body={"concurrency": concurrency, "rate": rate}
        )

    @endpoint
    def purge(self, name: str) -> Call[int]:
        return Call("POST", f"{_queue(name)}/purge", _read_count)

    @endpoint
    def throughput(self, minutes: int = 60) -> Call[list[Throughput]]:
        return Call(
            "GET", f"{API}/throughput", _part(wire.Throughputs, lambda a: a.queues), {"minutes": minutes}
        )

    @endpoint
    def ages(self, minutes: int = 60) -> Call[dict[datetime, dict[str, timedelta]]]:
        return Call("GET", f"{API}/ages", _part(wire.Ages, lambda a: a.minutes), {"minutes": minutes})

    # Tasks

    @endpoint
    def dead(
        self, where: DeadFilter | str | None = None, *, limit: int = DEFAULT_PAGE, offset: int = 0
    ) -> Call[wire.DeadLetters]:
        return _listing("dead", wire.DeadLetters, where, limit, offset)

    @endpoint
    def dead_by_error(
        self, where: DeadFilter | None = None, *, limit: int = DEFAULT_PAGE, offset: int = 0
    ) -> Call[wire.ErrorGroups]:
        return _listing("dead/groups", wire.ErrorGroups, where, limit, offset)

    @endpoint
    def replay(self, where: DeadFilter | str) -> Call[int]:
        return _change("dead/replay", where)

    @endpoint
    def delete_dead(self, where: DeadFilter | str) -> Call[int]:
        return _change("dead/delete", where)

    @endpoint
    def delayed(
        self, where: TaskFilter | str | None = None, *, limit: int = DEFAULT_PAGE, offset: int = 0
    ) -> Call[wire.DelayedTasks]:
        return _listing("delayed", wire.DelayedTasks, where, limit, offset)

    @endpoint
    def run_now(self, where: TaskFilter | str) -> Call[int]:
        return _change("delayed/run", where)

    @endpoint
    def cancel(self, where: TaskFilter | str) -> Call[int]:
        return _change("delayed/cancel", where)

    @endpoint
    def completed(
        self, where: TaskFilter | str | None = None, *, limit: int = DEFAULT_PAGE, offset: int = 0
    ) -> Call[wire.CompletedTasks]:
        return _listing("completed", wire.CompletedTasks, where, limit, offset)

    @endpoint
    def find(self, task_id: str) -> Call[Whereabouts]:
        read = _part(wire.Found, lambda a: a.task)
        return Call("GET", f"{API}/tasks/{segment(task_id)}", read, extra_seconds=SLOW_WORK_SECONDS)

    # The whole

    @endpoint
    def health(self) -> Call[wire.Health]:
        """It tells of an outage, and does not raise for one."""
        return Call("GET", f"{API}/health", wire.Health.model_validate_json)

    @endpoint
    def overview(self) -> Call[wire.Overview]:
        """What needs attention."""
        return Call("GET", f"{API}/overview", wire.Overview.model_validate_json)

    @endpoint
    def workers(self) -> Call[list[Worker]]:
        return Call("GET", f"{API}/workers", _part(wire.Workers, lambda a: a.workers))

    @endpoint
    def metrics(self) -> Call[str]:
        """In Prometheus's text format."""
        return Call("GET", "metrics", bytes.decode)

    @endpoint
    def rollback(self, *, dry_run: bool = False) -> Call[Rollback]:
        read = _part(wire.RolledBack, lambda a: a.rollback)
        return Call(
            "POST", f"{API}/rollback", read, body={"dryRun": dry_run}, extra_seconds=SLOW_WORK_SECONDS
        )


def _part[A: wire.Answer, T](answer: type[A], pick: Callable[[A], T]) -> Callable[[bytes], T]:
    return lambda body: pick(answer.model_validate_json(body))


_read_job = _part(wire.OneJob, lambda answer: answer.job)
_read_queue = _part(wire.OneDepth, lambda answer: answer.queue)
_read_count = _part(wire.Changed, lambda answer: answer.changed)


def _job(id: str) -> str:
    return f"{API}/cron/{segment(id)}"


def _queue(name: str) -> str:
    return f"{API}/queues/{segment(name)}"


def _listing[A: wire.Answer](
    route: str, answer: type[A], where: TaskFilter | str | None, limit: int, offset: int
) -> Call[A]:
    query = {} if where is None else _conditions(where)
    if query.get("ids") == []:
        query["ids"] = [""]  # An empty list would vanish from the URL, and so match everything.
    return Call(
        "GET", f"{API}/{route}", answer.model_validate_json, query | {"limit": limit, "offset": offset}
    )


def _change(route: str, where: TaskFilter | str) -> Call[int]:
    if where is None:
        raise TypeError("Give an id or a filter. An empty filter matches everything.")
    body = _conditions(where) or {"all": True}
    return Call("POST", f"{API}/{route}", _read_count, body=body, extra_seconds=SLOW_WORK_SECONDS)


def _conditions(where: TaskFilter | str) -> dict[str, Any]:
    if not isinstance(where, TaskFilter):
        return {"ids": [str(where)]}
    given = {
        field.name: value for field in fields(where) if (value := getattr(where, field.name)) is not None
    }
    return given if where.ids is None else given | {"ids": sorted(where.ids)}
