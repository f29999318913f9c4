"""Sending tasks with no broker and no result store, in every app of the process."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime
from functools import cache
from typing import Any
from unittest.mock import patch

from celery import Celery
from celery.app.utils import Settings
from celery.backends.cache import CacheBackend
from kombu import Connection, Producer, serialization

from beatqueue.testing.sent import SentTask, SentTasks, as_received


class _Recorder(Producer):  # type: ignore[misc]
    def __init__(self, app: Any, sent: SentTasks) -> None:
        super().__init__(Connection("memory://"), auto_declare=False)
        self._app = app
        self._sent = sent

    def publish(self, body: Any, **options: Any) -> None:
        headers = options["headers"]
        kind, encoding, data = serialization.dumps(body, options["serializer"])
        body = serialization.loads(data, kind, encoding, accept=[kind])
        if isinstance(body, dict):
            # An event, or a message of protocol 1.
            headers, body = headers | body, (body.get("args"), body.get("kwargs"))
        if "task" in headers:
            args, kwargs = as_received(self._app.tasks.get(headers["task"]), *body[:2])
            queue = options["declare"][0].name if options["declare"] else options["routing_key"]
            eta = headers["eta"] and datetime.fromisoformat(headers["eta"])
            self._sent.add(SentTask(headers["task"], args, kwargs, queue, eta, headers["id"], headers))


@contextmanager
def capturing() -> Iterator[SentTasks]:
    sent, send_task = SentTasks(), Celery.send_task

    def capture(app: Any, *args: Any, **options: Any) -> Any:
        return send_task(app, *args, **options | {"producer": _Recorder(app, sent), "connection": None})

    with _offline(capture, task_always_eager=False):
        yield sent


@contextmanager
def running_inline() -> Iterator[None]:
    def run(app: Any, name: str, args: Any = None, kwargs: Any = None, **options: Any) -> Any:
        return app.tasks[name].apply_async(args, kwargs, **options)

    with _offline(run, task_always_eager=True, task_eager_propagates=True):
        yield


@contextmanager
def _offline(send_task: Callable[..., Any], **settings: bool) -> Iterator[None]:
    in_memory = cache(lambda app: CacheBackend(app, backend="memory"))
    with (
        patch.multiple(Celery, send_task=send_task, backend=property(in_memory)),
        patch.object(Celery, "beatqueue_offline", True, create=True),
        patch.multiple(Settings, create=True, **settings),  # type: ignore[call-overload]
    ):
        yield
