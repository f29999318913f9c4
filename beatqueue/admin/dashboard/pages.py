"""What each page reads. Names travel in the query, where any character is safe."""

from contextlib import suppress
from typing import Annotated, Literal

from fastapi import APIRouter, Depends, Request, Response

from beatqueue.admin import concerns, survey
from beatqueue.admin.api import cron, tasks
from beatqueue.admin.api.paging import Offset
from beatqueue.admin.dashboard import charts
from beatqueue.admin.dashboard.rendering import render
from beatqueue.admin.desk import TheDesk
from beatqueue.admin.errors import BROKER_TROUBLE, DATABASE_TROUBLE
from beatqueue.broker.dead_letters import Reason
from beatqueue.queues.connection import has_switched

PAGE = 50
RUNS_PER_PAGE = 25
OUTCOMES_SHOWN = 20
SPANS = {"15m": 15, "1h": 60, "6h": 360, "24h": 1440}

router = APIRouter()


async def _filled_in(
    queue: cron.Search = None,
    task: cron.Search = None,
    reason: cron.Search = None,
    error: cron.Search = None,
    group: cron.Search = None,
) -> dict[str, str]:
    """A form also sends its empty fields. Part of a task's name is enough."""
    given = {"queue": queue, "task": task, "reason": reason, "error": error, "group": group}
    filled = {name: text.strip() for name, text in given.items() if text and text.strip()}
    if "task" in filled and "*" not in filled["task"]:
        filled["task"] = f"*{filled['task']}*"
    return filled


Filters = Annotated[dict[str, str], Depends(_filled_in)]


@router.get("/")
def overview(request: Request, desk: TheDesk, span: Literal["15m", "1h", "6h", "24h"] = "1h") -> Response:
    state, trends = survey.overview(desk), None
    if state.queues is not None:
        with suppress(*BROKER_TROUBLE):
            throughput = desk.queues.throughput(SPANS[span])
            trends = {
                "ends": [queue.recent for queue in throughput],
                "completed": charts.of_ends(throughput, {"completed": "good"}),
                "failures": charts.of_ends(throughput, {"dead": "bad", "retried": "warn"}),
                "ages": charts.of_ages(desk.queues.ages(SPANS[span])),
            }
    switched = has_switched(desk.app)
    return render(
        request, "overview", state=state, trends=trends, span=span, spans=SPANS, has_switched=switched
    )


@router.get("/schedules")
def schedules(
    request: Request, desk: TheDesk, search: cron.Search = None, state: cron.Search = None, offset: Offset = 0
) -> Response:
    listing = cron.list_jobs(desk, search, state, PAGE, offset, OUTCOMES_SHOWN)
    counts, health = desk.schedules.counts(), survey.health(desk)
    warnings = [*concerns.of_outages(health), *concerns.of_schedulers(health, counts)]
    return render(
        request, "schedules", listing=listing, counts=counts, warnings=warnings, offset=offset, page=PAGE
    )


@router.get("/schedule")
def schedule(
    request: Request,
    desk: TheDesk,
    id: str,
    before: cron.Search = None,
    only: Literal["failures"] | None = None,
) -> Response:
    job, history, chart, changes = desk.schedules[id], None, charts.of_durations([]), []
    with suppress(*DATABASE_TROUBLE):
        chart = charts.of_durations(desk.schedules.history(id, charts.COLUMNS))
        wanted = ("failed", "timed_out", "lost") if only else ()
        history = desk.schedules.history(id, RUNS_PER_PAGE + 1, before=before, outcome=wanted)
        changes = desk.schedules.changes(job.id, limit=5)
    return render(
        request,
        "schedule",
        job=job,
        history=history,
        page=RUNS_PER_PAGE,
        chart=chart,
        coming=[] if job.refusal else desk.schedules.preview(id, 3),
        changes=changes,
    )


@router.get("/queues")
def queues(request: Request, desk: TheDesk) -> Response:
    depths, workers = desk.queues.depths(), desk.queues.workers()
    return render(request, "queues", depths=depths, workers=workers, has_switched=has_switched(desk.app))


@router.get("/dead")
def dead(
    request: Request, desk: TheDesk, filters: Filters, offset: Offset = 0, each: bool = False
) -> Response:
    # A button acts on the letters that were counted for it, and not on those that die afterwards.
    choice = filters | {"until": desk.queues.now().isoformat()}
    page = tasks.DeadPage.model_validate(filters | {"limit": PAGE, "offset": offset})
    if each or "group" in filters:
        groups, letters = None, tasks.list_dead(desk, page)
        count = letters.total
    else:
        groups, letters = tasks.list_dead_by_error(desk, page), None
        count = groups.letters
    return render(
        request,
        "dead",
        groups=groups,
        letters=letters,
        count=count,
        filters=filters,
        choice=choice,
        queues=desk.queues.names(),
        reasons=list(Reason),
        offset=offset,
        page=PAGE,
    )


@router.get("/delayed")
@router.get("/completed")
def waiting_or_done(request: Request, desk: TheDesk, filters: Filters, offset: Offset = 0) -> Response:
    kind = request.state.route.lstrip("/")
    filters = {name: text for name, text in filters.items() if name in ("queue", "task")}
    page = tasks.TaskPage.model_validate(filters | {"limit": PAGE, "offset": offset})
    listing = (tasks.list_delayed if kind == "delayed" else tasks.list_completed)(desk, page)
    return render(
        request, kind, listing=listing, filters=filters, queues=desk.queues.names(), offset=offset, page=PAGE
    )


@router.get("/task")
def task(request: Request, desk: TheDesk, id: str = "") -> Response:
    found = run = None
    if id := id.strip():
        found = desk.queues.find(id)
        with suppress(*DATABASE_TROUBLE):
            run = desk.schedules.run(id)
    return render(request, "task", id=id, found=found, run=run)


@router.get("/changes")
def changes(request: Request, desk: TheDesk, offset: Offset = 0) -> Response:
    found = desk.schedules.changes(limit=PAGE + 1, offset=offset)
    return render(request, "changes", changes=found, offset=offset, page=PAGE)
