"""The `@cron` decorator."""

import inspect
from collections.abc import Callable
from datetime import tzinfo
from typing import Any, Literal

from celery import Task, signals
from celery.local import Proxy
from celery.schedules import crontab

from beatqueue.schedule.crons.declared import DEFAULT_TIMEOUT_SECONDS, Declared
from beatqueue.schedule.crons.registry import declare
from beatqueue.schedule.readings import CatchUp, Duration


def cron[F: Callable[..., Any]](
    schedule: str | crontab,
    *,
    id: str | None = None,
    name: str | None = None,
    description: str | None = None,
    timezone: str | tzinfo | None = None,
    enabled: bool = True,
    timeout: Duration | None = DEFAULT_TIMEOUT_SECONDS,
    catch_up: CatchUp = False,
    overlap: bool | Literal["allow", "skip"] = False,
    dst: Literal["once", "wall"] = "once",
    queue: str | None = None,
    attempts: int = 1,
) -> Callable[[F], F]:
    """Have workers run a function, plain or async, on a schedule. It takes a `CronContext`, or nothing.

    A bad value raises nothing here: the job is refused, logged and listed, and the others run. The function
    is returned as it is. A run that a crash cuts short is not run again.

    :param id: by default the function's name or, in `beatqueue_crons_dir`, the file's.
    :param description: by default the first paragraph of the docstring.
    :param timezone: an IANA name. By default the app's.
    :param timeout: for each attempt. None or `math.inf` for no limit.
    :param catch_up: for slots over 60 s late. "latest", a window such as "2h", "all" or "all:20".
    :param overlap: unless it is allowed, a slot is skipped while the run before it is unfinished.
    :param dst: "wall" runs twice at a time that the clocks repeat, and not at one that they skip.
    """
    options = dict(locals())
    if inspect.isfunction(schedule):
        raise TypeError('@cron needs a schedule, as in @cron("0 3 * * *")')

    def decorate(function: F) -> F:
        if issubclass(type(function), Task | Proxy) or not inspect.isfunction(inspect.unwrap(function)):
            raise TypeError("@cron decorates a plain function. To schedule a task, use Schedules.upsert.")
        declare(Declared(function, options))
        return function

    return decorate


def _on_worker_init(sender: Any, **_: Any) -> None:
    """Cron jobs run on any transport. Ours does this too, for apps that never import `cron`."""
    from beatqueue.schedule.worker.activation import activate

    activate(sender)


signals.worker_init.connect(_on_worker_init)
