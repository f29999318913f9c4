"""The result backend's side of a task."""

from typing import Any

from celery import states
from celery.backends.base import BaseKeyValueStoreBackend, DisabledBackend
from celery.backends.redis import RedisBackend

from beatqueue.queues.errors import ResultBackendError

_PLAIN_SERIALIZERS = ("application/json", "application/x-msgpack")


def stored_state(app: Any, task_id: str) -> str | None:
    """None also if the backend is away, or if reading it would unpickle something."""
    try:
        backend = app.backend
        if (
            not isinstance(backend, BaseKeyValueStoreBackend)
            or backend.content_type not in _PLAIN_SERIALIZERS
        ):
            return None
        stored = backend.get(backend.get_key_for_task(task_id))
        return str(backend.decode(stored)["status"]) if stored else None
    except Exception:
        return None


def forget_failure(app: Any, task: str | None, task_id: str) -> None:
    """Make the task pending again, so that `get()` waits for its next run instead of raising."""
    try:
        backend = app.tasks[task].backend if task in app.tasks else app.backend
        if isinstance(backend, DisabledBackend) or not backend.persistent:
            return
        if backend.get_state(task_id) in (states.PENDING, states.SUCCESS):
            return
        if isinstance(backend, RedisBackend):
            # Its own `forget` also unsubscribes. Valkey 8.0 answers that with an error if nothing
            # is subscribed, which Celery 5.6 then raises from this process's next `get()`.
            BaseKeyValueStoreBackend.forget(backend, task_id)
        else:
            backend.forget(task_id)
    except NotImplementedError:
        pass
    except Exception as error:
        raise ResultBackendError(
            f"The stored failure of task {task_id} could not be cleared, so the replay stopped before it. "
            f"Try again once the result backend works. {type(error).__name__}: {error}"
        ) from error
