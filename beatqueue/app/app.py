"""The two ways to get an app with beatqueue's defaults, and its quicker sends."""

import sys
from types import MethodType
from typing import Any

import celery
from celery.loaders.app import AppLoader

from beatqueue.app.celery_internals import keep_django_task, sends_a_group
from beatqueue.app.defaults import adopt
from beatqueue.app.groups import batching
from beatqueue.tasks.publish.shortcut import send_by_template


class Celery(celery.Celery):  # type: ignore[misc]
    """A Celery app that uses beatqueue's transport and scheduler, unless its settings name others."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        keep_django_task(self)
        adopt(self)

    def send_task(self, name: str, args: Any = None, kwargs: Any = None, *rest: Any, **options: Any) -> Any:
        if not rest and (result := send_by_template(self, name, args, kwargs, options)) is not None:
            return result
        return _parent(self).send_task(name, args, kwargs, *rest, **options)

    def producer_or_acquire(self, producer: Any = None) -> Any:
        acquired = _parent(self).producer_or_acquire(producer)
        return batching(self, acquired) if sends_a_group(sys._getframe(1)) else acquired


class Loader(AppLoader):  # type: ignore[misc]
    """With `CELERY_LOADER=beatqueue:Loader`, any app behaves as a `beatqueue.Celery`."""

    def __init__(self, app: Any, **kwargs: Any) -> None:
        super().__init__(app, **kwargs)
        adopt(app)
        for name in ("send_task", "producer_or_acquire"):
            if getattr(type(app), name) is getattr(celery.Celery, name):
                setattr(app, name, MethodType(getattr(Celery, name), app))


def _parent(app: Any) -> Any:
    """`super()`, also for an app that was only lent these methods."""
    return super(Celery, app) if isinstance(app, Celery) else _ClassOf(app)


class _ClassOf:
    def __init__(self, app: Any) -> None:
        self._app = app

    def __getattr__(self, name: str) -> Any:
        return MethodType(getattr(type(self._app), name), self._app)
