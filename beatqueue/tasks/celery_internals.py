"""The private parts of Celery that `@task` cannot avoid."""

from collections.abc import Callable
from typing import Any

from celery import _state


def for_every_app(register: Callable[[Any], object]) -> None:
    """Call `register` with each app, present or future, once it is finalized, as `shared_task` does."""
    _state.connect_on_app_finalize(register)
    for app in list(_state._get_active_apps()):
        if app.finalized:
            with app._finalize_mutex:
                register(app)


def current_app() -> Any:
    """What `celery.current_app` stands for, without the cost of a proxy."""
    return _state.get_current_app()


def has_queue_selection(app: Any) -> bool:
    return app.amqp.queues._consume_from is not None


class ConvertsResult:
    """A mixin for `AsyncResult`, at the one place where `get`, `result` and a group's `get` all meet."""

    convert: Callable[[Any], Any]

    def _set_cache(self, meta: dict[str, Any]) -> Any:
        if meta["status"] == "SUCCESS":
            # A copy, as the backend may give the same dict to other readers.
            meta = {**meta, "result": self.convert(meta["result"])}
        return super()._set_cache(meta)  # type: ignore[misc]
