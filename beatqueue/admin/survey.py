"""Reading how things stand, from whichever of the broker and the database still answers."""

from contextlib import suppress

from beatqueue.admin import concerns
from beatqueue.admin.desk import Desk
from beatqueue.admin.errors import BROKER_TROUBLE, DATABASE_TROUBLE
from beatqueue.broker.errors import ConfigurationError
from beatqueue.client import wire
from beatqueue.masking import masked_text
from beatqueue.queues.connection import has_switched
from beatqueue.schedule.errors import SchemaMismatch
from beatqueue.schedule.views import Health

JOBS_NAMED = 5
GROUPS_NAMED = 3


def health(desk: Desk) -> wire.Health:
    try:
        found = desk.schedules.health()
    except SchemaMismatch as error:
        found = Health(
            database_problem=str(error),
            broker_problem=None,
            has_live_scheduler=False,
            schedulers=[],
            lag_seconds=None,
        )
    # On stock's transport, `Schedules` has no dealings with the server.
    broker_problem = found.broker_problem or _ping(desk)
    return wire.Health(
        status="down" if broker_problem else "degraded" if found.database_problem else "ok",
        broker_problem=broker_problem and masked_text(broker_problem),
        database_problem=found.database_problem and masked_text(found.database_problem),
        has_live_scheduler=found.has_live_scheduler,
        schedulers=found.schedulers,
        lag_seconds=found.lag_seconds,
    )


def overview(desk: Desk) -> wire.Overview:
    state = health(desk)
    found: list[wire.Concern] = []
    jobs = depths = workers = server = None
    with suppress(*DATABASE_TROUBLE):
        jobs = desk.schedules.counts()
        failing = desk.schedules.all(state="failing", limit=JOBS_NAMED) if jobs["failing"] else []
        found += concerns.of_schedulers(state, jobs)
        found += concerns.of_failing(failing, jobs["failing"])
        found += concerns.of_refusals(desk.schedules.refused(), JOBS_NAMED)
    try:
        if state.broker_problem is None:
            queues = desk.queues
            depths, workers, server = queues.depths(), queues.workers(), queues.server()
            groups = queues.dead_by_error() if any(depth.dead for depth in depths) else []
            # What has just died matters more than last week's large pile.
            groups.sort(key=lambda group: group.last_at, reverse=True)
            found[:0] = concerns.of_queues(depths, workers, has_switched(desk.app))
            found += concerns.of_server(server)
            found += concerns.of_dead(groups[:GROUPS_NAMED], groups[GROUPS_NAMED:])
    except ConfigurationError:
        pass  # Another kind of broker has schedules only.
    except BROKER_TROUBLE as error:
        state = state.model_copy(update={"status": "down", "broker_problem": masked_text(str(error))})
    found = sorted([*concerns.of_outages(state), *found], key=lambda concern: not concern.severe)
    return wire.Overview(
        concerns=found, health=state, jobs=jobs, queues=depths, workers=workers, server=server
    )


def _ping(desk: Desk) -> str | None:
    try:
        with suppress(ConfigurationError):
            desk.queues.now()
    except BROKER_TROUBLE as error:
        return str(error)
    return None
