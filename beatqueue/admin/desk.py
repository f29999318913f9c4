"""What every route works with."""

import logging
from functools import cached_property
from typing import Annotated, Any

from anyio import CapacityLimiter
from fastapi import Depends, Request

from beatqueue.admin.errors import DATABASE_TROUBLE
from beatqueue.queues.queues import Queues
from beatqueue.schedule.api.schedules import Schedules

logger = logging.getLogger("beatqueue.admin")

MAX_WAITING_THREADS = 32


class Desk:
    """One Celery app's `Queues` and `Schedules`. Nothing is opened until it is used."""

    def __init__(self, app: Any, name: str) -> None:
        self.app = app
        self.name = name
        self.schedules = Schedules(app)
        # Waiting for runs must not use up the threads that serve requests, which a host app shares.
        self.waiters = CapacityLimiter(MAX_WAITING_THREADS)

    @cached_property
    def queues(self) -> Queues:
        """Raises `ConfigurationError` for an app on RabbitMQ, whose schedules can still be served."""
        return Queues(self.app)

    def record(self, by: str, action: str, target: str, detail: str | None = None) -> None:
        """For a change to the queues, which a database that is away must not hold up."""
        try:
            self.schedules.record_change(action, target, detail, by=by)
        except DATABASE_TROUBLE:
            logger.warning("The database missed this change by %r: %s %r %r", by, action, target, detail)

    def close(self) -> None:
        self.schedules.close()
        if queues := vars(self).pop("queues", None):
            queues.close()


async def _desk(request: Request) -> Desk:
    desk: Desk = request.app.state.desk
    return desk


async def _caller_name(request: Request) -> str:
    name: str = request.state.caller.name
    return name


TheDesk = Annotated[Desk, Depends(_desk)]
By = Annotated[str, Depends(_caller_name)]
