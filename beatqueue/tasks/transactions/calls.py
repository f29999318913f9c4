"""A call that is checked now, and sent later."""

from copy import deepcopy
from dataclasses import dataclass
from typing import Any

from kombu.exceptions import OperationalError

from beatqueue.tasks.call_options import refuse_misspelt
from beatqueue.tasks.publish.ids import new_id


@dataclass(frozen=True)
class Call:
    task: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    #: Those of `apply_async`, with the task's id.
    options: dict[str, Any]

    @classmethod
    def check(cls, task: Any, args: Any, kwargs: Any, options: dict[str, Any]) -> Call:
        refuse_misspelt(options)
        args, kwargs = task.to_wire(args, kwargs)
        options = options | {"task_id": options.get("task_id") or new_id()}
        if "headers" in options:
            options["headers"] = deepcopy(options["headers"])
        return cls(task, args, kwargs, options)

    @property
    def id(self) -> str:
        return str(self.options["task_id"])

    def handle(self) -> Any:
        result = self.task.AsyncResult(self.id)
        result.ignored = self.options.get("ignore_result", self.task.ignore_result)
        return result

    def send(self, **options: Any) -> None:
        self.task.apply_async(self.args, self.kwargs, **self.options, **options)


def is_offline(app: Any) -> bool:
    """Whether calls stay in this process, as in tests, so that a scheduler has nothing to relay."""
    return bool(getattr(app, "beatqueue_offline", False) or app.conf.task_always_eager)


def send_all(calls: list[Call]) -> None:
    """One bad call does not stop the rest, but a broker that is away does."""
    first_error: Exception | None = None
    unsent = []
    for call in calls:
        if not isinstance(first_error, OperationalError):
            try:
                call.send()
                continue
            except Exception as error:
                first_error = error if isinstance(error, OperationalError) else first_error or error
        unsent.append(f"{call.task.name}[{call.id}]")
    if first_error:
        first_error.add_note(
            f"The transaction was committed, but these tasks may not have been sent: {', '.join(unsent)}. "
            "With outbox=True they would be sent later."
        )
        raise first_error
