"""What a worker does for schedules as it starts, before its pool forks."""

import logging
import os
from typing import Any

from beatqueue.schedule.crons.registry import crons_of
from beatqueue.schedule.worker.hooks import Hooks
from beatqueue.schedule.worker.reporter import Reporter
from beatqueue.schedule.worker.vigil import Vigil
from beatqueue.settings import load_settings
from beatqueue.tasks.queues import consume_named_queues
from beatqueue.transport.transport import Transport

logger = logging.getLogger(__name__)


def activate(worker: Any) -> None:
    """Safe to call twice."""
    app = worker.app
    crons = crons_of(app)
    if crons.jobs():
        consume_named_queues(worker)
    if hasattr(app, "beatqueue_hooks"):
        return
    app.beatqueue_hooks = None
    for refusal in crons.refusals():
        logger.error("%s", refusal)
    transport = app.connection_for_read().transport
    if not isinstance(transport, Transport):
        return
    namespace, reporter = load_settings(app).namespace, Reporter(transport.server)
    app.beatqueue_hooks = Hooks(app, namespace, reporter)
    if app.conf.get("worker_pool_start_method") == "spawn":
        app.conf.include = (*app.conf.include, *crons.modules, "beatqueue.schedule.worker.spawned")
    scheduler = os.environ.get("CELERY_BEAT_SCHEDULER") or app.conf.beat_scheduler
    if crons.jobs() or (app.conf.beat_schedule and "beatqueue" in str(scheduler)):
        app.steps["consumer"].add(
            type("Vigil", (Vigil,), {"server": reporter.server, "namespace": namespace})
        )
