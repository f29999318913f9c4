"""Which sends can use a template, and how long a template stays true."""

import inspect
import os
import time
from typing import Any

from celery import Celery, signals
from celery.app.amqp import AMQP
from celery.app.routes import MapRoute, Router

from beatqueue.tasks.celery_internals import as_operational_errors
from beatqueue.tasks.publish.template import Template
from beatqueue.transport.transport import Transport

MAX_TEMPLATES_PER_TASK = 256
# A change to `app.conf` is seen at once, and one to its source, such as Django's settings, within this.
RECHECK_SECONDS = 1
_STOCK_SEND_TASK = inspect.unwrap(Celery.send_task)
_MESSAGE_OPTIONS = frozenset({"ignore_result", "time_limit", "soft_time_limit", "expires"})
_ROUTE_OPTIONS = frozenset({
    "queue", "exchange", "routing_key", "priority", "serializer", "delivery_mode", "compression", "immediate",
    "mandatory", "retry",
})  # fmt: skip
_SETTINGS = (
    "task_always_eager",
    "task_send_sent_event",
    "task_inherit_parent_priority",
    "task_default_queue",
    "task_repr_maxlevels",
)
# These backends need no producer to prepare for a result.
_BACKEND_MODULES = ("celery.backends.base", "celery.backends.redis", "beatqueue.app.result_backend")


class Templates:
    """One task's templates, by its options. None stands for options that Celery must handle itself."""

    def __init__(self, app: Any) -> None:
        self.app = app
        self.known: dict[tuple[Any, ...], Template | None] = {}
        self._conf = conf = app.conf
        self._settings = self._read_settings()
        self._changes = dict(conf.changes)
        self._has_source = any(type(source) is not dict or source for source in conf.maps[1:-1])
        self._amqp_attributes = vars(app.amqp)
        self._surroundings = (os.getpid(), app.amqp.router, Celery.send_task)
        self._recheck_at = time.monotonic() + RECHECK_SECONDS

    @classmethod
    def of(cls, app: Any, task: Any) -> Templates:
        templates: Templates | None = task.__dict__.get("beatqueue_templates")
        if templates is None or not templates.hold_for(app) or len(templates.known) > MAX_TEMPLATES_PER_TASK:
            templates = task.beatqueue_templates = cls(app)
        return templates

    def hold_for(self, app: Any) -> bool:
        conf = self._conf
        if (
            app.conf is not conf
            or conf.changes != self._changes
            or (os.getpid(), self._amqp_attributes.get("router"), Celery.send_task) != self._surroundings
            # Tests turn this one on and off by the moment.
            or (self._has_source and conf.task_always_eager != self._settings[0])
        ):
            return False
        if (now := time.monotonic()) >= self._recheck_at:
            if self._read_settings() != self._settings:
                return False
            self._recheck_at = now + RECHECK_SECONDS
        return True

    def _read_settings(self) -> list[Any]:
        return [self.app.conf.get(name) for name in _SETTINGS]


def find_template(app: Any, task: Any, name: str, options: dict[str, Any], producer: Any) -> Template | None:
    """`options` are those that are not in `CALL_OPTIONS`. `producer` may be None."""
    if signals.task_sent.receivers:
        return None
    templates = Templates.of(app, task)
    key = (name, *options, *options.values())
    try:
        return templates.known[key]
    except TypeError:
        return None
    except KeyError:
        pass
    route = _fixed_route(app, task, name, options)
    if route is None:
        return templates.known.setdefault(key, None)
    with app.producer_or_acquire(producer) as producer, as_operational_errors(producer):
        if getattr(producer.channel, "server", None) is not home_transport(app).server:
            return None
        return templates.known.setdefault(key, Template(app, name, options, route, producer))


def home_transport(app: Any) -> Any:
    """The transport that the app sends through. It does not connect."""
    return app.producer_pool.connections.connection.transport


def can_batch(app: Any) -> bool:
    return really_sends(app) and isinstance(home_transport(app), Transport)


def really_sends(app: Any) -> bool:
    """Whether tasks go to a broker, and not to the caller itself or to a mock."""
    return (
        inspect.unwrap(Celery.send_task) is _STOCK_SEND_TASK
        and inspect.ismethod(app.send_task)
        and not app.conf.task_always_eager
    )


def _fixed_route(app: Any, task: Any, name: str, options: dict[str, Any]) -> dict[str, Any] | None:
    """Where every call with these options goes, if that is one queue and nothing else differs."""
    conf, amqp = app.conf, app.amqp
    if (
        not can_batch(app)
        or (type(amqp), type(amqp.router)) != (AMQP, Router)
        or not all(type(route) is MapRoute for route in amqp.router.routes)
        or type(app.backend).on_task_call.__module__ not in _BACKEND_MODULES
        or conf.task_protocol != 2
        or conf.task_send_sent_event
        or conf.task_inherit_parent_priority
        or conf.task_compression
        or "ignore_result" not in options
        or options.get("expires") is not None
    ):
        return None
    routable = {key: value for key, value in options.items() if key not in _MESSAGE_OPTIONS}
    route: dict[str, Any] = amqp.router.route(routable, name, (), {}, task)
    queue = route.get("queue")
    if (
        not route.keys() <= _ROUTE_OPTIONS
        or route.get("compression")
        or (route.get("exchange") and route.get("routing_key"))
        or queue is None
        or getattr(queue.exchange, "type", "direct") != "direct"
        or not queue.can_cache_declaration
    ):
        return None
    return route
