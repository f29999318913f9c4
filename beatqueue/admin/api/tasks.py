"""Dead, delayed and completed tasks."""

from collections.abc import Callable
from dataclasses import fields
from typing import Annotated

from fastapi import APIRouter, Query
from pydantic import Field

from beatqueue.admin.api.paging import DEFAULT_LIMIT, Limit, Offset
from beatqueue.admin.desk import By, Desk, TheDesk
from beatqueue.admin.errors import Refused
from beatqueue.admin.paths import Name
from beatqueue.client import wire
from beatqueue.masking import masked_text
from beatqueue.queues.filters import DeadFilter, TaskFilter

LONGEST_RECORDED_FILTER = 500

router = APIRouter(tags=["Tasks"])


class TaskPage(wire.TaskQuery):
    # As many as fit in a URL.
    ids: Annotated[list[Annotated[str, Field(max_length=255)]], Field(max_length=100)] | None = None
    limit: Limit = DEFAULT_LIMIT
    offset: Offset = 0


class DeadPage(TaskPage, wire.DeadQuery):
    pass


@router.get("/dead")
def list_dead(desk: TheDesk, page: Annotated[DeadPage, Query()]) -> wire.DeadLetters:
    """Newest first."""
    where = _filter(DeadFilter, page)
    letters = desk.queues.dead(where, limit=page.limit, offset=page.offset)
    return wire.DeadLetters(letters=letters, total=desk.queues.count_dead(where))


@router.get("/dead/groups")
def list_dead_by_error(desk: TheDesk, page: Annotated[DeadPage, Query()]) -> wire.ErrorGroups:
    """The largest group first."""
    groups = desk.queues.dead_by_error(_filter(DeadFilter, page))
    shown = groups[page.offset :][: page.limit]
    return wire.ErrorGroups(groups=shown, total=len(groups), letters=sum(group.count for group in groups))


@router.post("/dead/replay")
def replay_dead(desk: TheDesk, by: By, choice: wire.DeadChoice) -> wire.Changed:
    """Queue them again, under the same task ids and with all their retries."""
    return _change(desk, by, "replay", desk.queues.replay, DeadFilter, choice)


@router.post("/dead/delete")
def delete_dead(desk: TheDesk, by: By, choice: wire.DeadChoice) -> wire.Changed:
    return _change(desk, by, "delete", desk.queues.delete_dead, DeadFilter, choice)


@router.get("/delayed")
def list_delayed(desk: TheDesk, page: Annotated[TaskPage, Query()]) -> wire.DelayedTasks:
    """Soonest first."""
    where = _filter(TaskFilter, page)
    tasks = desk.queues.delayed(where, limit=page.limit, offset=page.offset)
    return wire.DelayedTasks(tasks=tasks, total=desk.queues.count_delayed(where))


@router.post("/delayed/run")
def run_delayed(desk: TheDesk, by: By, choice: wire.TaskChoice) -> wire.Changed:
    """Put them at the front of their queues."""
    return _change(desk, by, "run now", desk.queues.run_now, TaskFilter, choice)


@router.post("/delayed/cancel")
def cancel_delayed(desk: TheDesk, by: By, choice: wire.TaskChoice) -> wire.Changed:
    return _change(desk, by, "cancel", desk.queues.cancel, TaskFilter, choice)


@router.get("/completed")
def list_completed(desk: TheDesk, page: Annotated[TaskPage, Query()]) -> wire.CompletedTasks:
    """Those of tasks that set `keep_completed`, newest first."""
    where = _filter(TaskFilter, page)
    tasks = desk.queues.completed(where, limit=page.limit, offset=page.offset)
    return wire.CompletedTasks(tasks=tasks, total=desk.queues.count_completed(where))


@router.get("/tasks/{id:path}")
def find_task(desk: TheDesk, id: Name) -> wire.Found:
    """Where it is now. This reads every ready message."""
    if not (found := desk.queues.find(id)):
        message = f"Nothing is known of the task {id[:100]!r}. One that completed leaves no trace by default."
        raise Refused(404, "not_found", message)
    return wire.Found(task=found)


def _filter[F: TaskFilter](kind: type[F], query: wire.TaskQuery) -> F:
    return kind(**{field.name: getattr(query, field.name) for field in fields(kind)})


def _change[F: TaskFilter](
    desk: Desk, by: str, action: str, change: Callable[[F], int], kind: type[F], choice: wire.TaskChoice
) -> wire.Changed:
    if (where := _filter(kind, choice)) == kind() and not choice.all:
        raise ValueError('Give a filter, such as {"ids": ["..."]}, or {"all": true}.')
    count = change(where)
    chosen = masked_text(choice.model_dump_json(exclude_defaults=True)[:LONGEST_RECORDED_FILTER])
    desk.record(
        by, action, "dead letters" if kind is DeadFilter else "delayed tasks", f"{count:,} by {chosen}"
    )
    return wire.Changed(changed=count)
