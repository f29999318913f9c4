"""`delay` on a `@task`, straight to its stencil while nobody has a say on the way there."""

from types import FunctionType
from typing import Any

from celery import signals

from beatqueue.broker.pushing import push
from beatqueue.tasks.celery_internals import any_task_is_running, default_options
from beatqueue.tasks.publish.ids import new_id
from beatqueue.tasks.publish.shortcut import split
from beatqueue.tasks.publish.stencil import Stencil
from beatqueue.tasks.publish.templates import Templates, find_template
from beatqueue.transport.errors import as_kombu_errors

_push = as_kombu_errors(push)
_OUR_APP = "beatqueue.app.app"
_before_publish, _after_publish = signals.before_task_publish, signals.after_task_publish


class Direct:
    """What `delay` worked out last time, with all that it depends on."""

    def __init__(self, task: Any) -> None:
        self._task = task
        self._app = app = task.app
        self._hooks = self._read_hooks()
        self.stencil: Stencil | None = None
        fixed, _ = split(default_options(task))
        wanted = _is_from(app.send_task, _OUR_APP) and is_unhooked(task)
        if wanted and (template := find_template(app, task, task.name, fixed, None)):
            self.stencil = Stencil.cut(template)
        # A forked child must not use them, and does not: it makes a new `Direct`.
        self._spare_ids: list[str] = []
        self._templates = Templates.of(app, task)

    def is_current(self) -> bool:
        return self._read_hooks() == self._hooks and self._templates.hold_for(self._app)

    def send(self, args: Any, kwargs: Any) -> Any:
        """Return the result handle, or None if nothing was sent."""
        assert self.stencil is not None
        app, ignored = self._app, self.stencil.template.ignore_result
        try:
            task_id = self._spare_ids.pop()
        except IndexError:
            task_id = new_id()
        if (message := self.stencil.fill(task_id, args, kwargs, app.thread_oid)) is None:
            return None
        if not ignored:
            app.backend.on_task_call(None, task_id)
        result = None

        def meanwhile() -> None:
            nonlocal result
            if result is None:
                result = self._task.AsyncResult(task_id)
                result.ignored = ignored
                self._spare_ids.append(new_id())

        _push(self.stencil.template.publisher.server, self.stencil.lane, message, False, meanwhile)
        return result

    def _read_hooks(self) -> tuple[Any, ...]:
        """Whatever a mock, a tracing library or the app itself may replace."""
        task = self._task
        return task.apply_async, task.beatqueue_base.apply_async, self._app.send_task, task.ignore_result


def direct_for(task: Any) -> Direct | None:
    """None if this call needs more than a stencil."""
    if _before_publish.receivers or _after_publish.receivers or signals.task_sent.receivers:
        return None
    if any_task_is_running():
        return None
    direct: Direct | None = task.__dict__.get("beatqueue_direct")
    if direct is None or not direct.is_current():
        direct = task.beatqueue_direct = Direct(task)
    return direct if direct.stencil else None


def is_unhooked(task: Any) -> bool:
    """Whether `apply_async` would only check a call and pass it on."""
    return (
        _is_from(task.apply_async, "beatqueue.tasks.sending")
        and _is_from(task.beatqueue_base.apply_async, "celery.app.task")
        and (_is_from(task.app.send_task, _OUR_APP) or _is_from(task.app.send_task, "celery.app.base"))
        and not task.beatqueue_varies_by_call
        and not (task.soft_time_limit and task.time_limit and task.soft_time_limit > task.time_limit)
    )


def _is_from(method: Any, module: str) -> bool:
    """A wrapper may copy the name of a function's module, but not its globals."""
    function = getattr(method, "__func__", method)
    return type(function) is FunctionType and function.__globals__["__name__"] == module
