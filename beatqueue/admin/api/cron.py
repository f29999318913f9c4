"""Schedules, their runs, and the record of changes."""

import time
from contextlib import suppress
from datetime import UTC
from typing import Annotated

from anyio import to_thread
from fastapi import APIRouter, Query, Response

from beatqueue.admin.api.paging import DEFAULT_LIMIT, Limit, Offset
from beatqueue.admin.desk import By, Desk, TheDesk
from beatqueue.admin.errors import DATABASE_TROUBLE, Refused
from beatqueue.admin.paths import Name
from beatqueue.client import wire
from beatqueue.masking import MASK
from beatqueue.schedule.api.schedules import DEFAULT_WAIT_SECONDS
from beatqueue.schedule.views import Run, Schedule

MAX_WAIT_SECONDS = 3600
MAX_OUTCOMES = 50
MAX_PREVIEW = 100
# A wait is made in slices, so that neither a shutdown nor other waiters are held up for long.
WAIT_SLICE_SECONDS = 1.0

router = APIRouter(tags=["Schedules"])
Search = Annotated[str | None, Query(max_length=wire.MAX_FILTER_LENGTH)]


@router.get("/cron")
def list_jobs(
    desk: TheDesk,
    search: Search = None,
    state: Search = None,
    limit: Limit = DEFAULT_LIMIT,
    offset: Offset = 0,
    outcomes: Annotated[int, Query(ge=0, le=MAX_OUTCOMES)] = 0,
) -> wire.Jobs:
    """By id. Each word of `search` must be in the id, name or task. `state` may also be `failing`."""
    jobs = desk.schedules.all(search=search, state=state, limit=limit, offset=offset)
    rejected = desk.schedules.refused()
    return wire.Jobs(
        jobs=jobs,
        total=jobs.total,
        skipped=len(rejected),
        rejected=rejected,
        outcomes=desk.schedules.recent_outcomes((job.id for job in jobs), outcomes) if outcomes else {},
        degraded=jobs.degraded or rejected.degraded,
    )


@router.get("/declared")
def list_declared_jobs(desk: TheDesk, limit: Limit = DEFAULT_LIMIT, offset: Offset = 0) -> wire.Jobs:
    """What the code of this process declares. It needs no broker and no database."""
    jobs, rejected = desk.schedules.declared(), desk.schedules.refused(declared=True)
    page = jobs[offset : offset + limit]
    return wire.Jobs(
        jobs=page, total=len(jobs), skipped=len(rejected), rejected=rejected, outcomes={}, degraded=False
    )


@router.post("/cron")
def upsert_jobs(desk: TheDesk, by: By, body: wire.Definitions) -> wire.Changed:
    """All are stored or none."""
    return wire.Changed(changed=desk.schedules.upsert_many(map(dict, body.jobs), by=by))


@router.get("/cron/{id:path}/logs")
def list_logs(
    desk: TheDesk,
    id: Name,
    limit: Limit = 50,
    before: Search = None,
    outcome: Annotated[list[str] | None, Query()] = None,
) -> wire.Logs:
    """Newest first. For the next page, give the last one's `scheduledAt` as `before`."""
    logs = desk.schedules.history(id, limit, before=before, outcome=outcome or ())
    return wire.Logs(logs=logs, degraded=logs.degraded)


@router.get("/cron/{id:path}/preview")
def preview_job(
    desk: TheDesk, id: Name, count: Annotated[int, Query(ge=1, le=MAX_PREVIEW)] = 5
) -> wire.Slots:
    """Its coming slots, paused or not."""
    return wire.Slots(slots=[slot.astimezone(UTC) for slot in desk.schedules.preview(id, count)])


@router.post(
    "/cron/{id:path}/trigger", responses={202: {"model": wire.Triggered, "description": "Unfinished"}}
)
async def trigger_job(
    desk: TheDesk,
    by: By,
    id: Name,
    response: Response,
    at_once: Annotated[bool, Query(alias="async")] = False,
    wait: Annotated[float, Query(ge=0, le=MAX_WAIT_SECONDS, description="Seconds")] = DEFAULT_WAIT_SECONDS,
) -> wire.Triggered:
    """Run it now, also if it is paused. 200 once it has ended, well or not. 409 if a run is unfinished."""
    job = await to_thread.run_sync(lambda: desk.schedules[id])
    run = await to_thread.run_sync(lambda: desk.schedules.trigger(id, by=by))
    run = await _outcome(desk, run, 0 if at_once else wait)
    # The run has been sent, so the answer must not look like a failure that is safe to repeat.
    with suppress(*DATABASE_TROUBLE):
        job = await to_thread.run_sync(lambda: desk.schedules.get(id) or job)
    response.status_code = 200 if run.finished else 202
    return wire.Triggered(run_id=run.id, log=run, job=job)


@router.put("/cron/{id:path}/definition")
def upsert_job(desk: TheDesk, by: By, id: Name, body: wire.Definition) -> wire.OneJob:
    """Create a schedule, or replace its definition. Its pause, history and counters stay."""
    if MASK in repr((body.args, body.kwargs, body.options)):
        raise ValueError(f"{MASK} stands for a secret that is never shown. Send the real value in its place.")
    return _one(desk.schedules.upsert(id, by=by, **dict(body)))


@router.get("/cron/{id:path}")
def get_job(desk: TheDesk, id: Name) -> wire.OneJob:
    return _one(desk.schedules[id])


@router.put("/cron/{id:path}")
def switch_job(desk: TheDesk, by: By, id: Name, body: wire.Switch) -> wire.OneJob:
    """Resume, pause or reset it, on all replicas. 503 if that was not saved."""
    schedules = desk.schedules
    switch = {True: schedules.resume, False: schedules.pause, None: schedules.reset}[body.enabled]
    return _one(switch(id, by=by))


@router.delete("/cron/{id:path}")
def remove_job(desk: TheDesk, by: By, id: Name) -> wire.Changed:
    """Only one that was made at run time. One from code can be paused."""
    return wire.Changed(changed=desk.schedules.remove(desk.schedules[id].id, by=by))


@router.get("/runs/{id}")
def get_run(desk: TheDesk, id: Name) -> wire.OneLog:
    if (run := desk.schedules.run(id)) is None:
        raise Refused(404, "not_found", f"There is no run {id[:100]!r}.")
    return wire.OneLog(log=run)


@router.get("/changes")
def list_changes(desk: TheDesk, target: Search = None, limit: Limit = 50, offset: Offset = 0) -> wire.Changes:
    """Who changed what, newest first. `target` is a schedule's id."""
    return wire.Changes(changes=desk.schedules.changes(target, limit=limit, offset=offset))


def _one(job: Schedule) -> wire.OneJob:
    return wire.OneJob(job=job, degraded=job.degraded)


async def _outcome(desk: Desk, run: Run, seconds: float) -> Run:
    give_up_at = time.monotonic() + seconds
    while not run.finished and (left := give_up_at - time.monotonic()) > 0:
        length, started = min(left, WAIT_SLICE_SECONDS), time.monotonic()
        with suppress(*DATABASE_TROUBLE):
            run = await to_thread.run_sync(desk.schedules.wait, run, length, limiter=desk.waiters)
        if time.monotonic() - started < length:
            break  # It has ended, or this broker will never tell.
    return run
