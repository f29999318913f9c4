"""`delay_many`."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from typing import Any, overload

from celery import Task, signals
from kombu.exceptions import OperationalError

from beatqueue.broker.sending import Outgoing
from beatqueue.tasks.celery_internals import as_operational_errors, default_options
from beatqueue.tasks.publish.direct import is_unhooked
from beatqueue.tasks.publish.ids import IdSeries
from beatqueue.tasks.publish.shortcut import lineage, split
from beatqueue.tasks.publish.stencil import Stencil
from beatqueue.tasks.publish.templates import can_batch, find_template
from beatqueue.transport.batch import ManualBatch, diverted
from beatqueue.transport.errors import BrokerAway


class Handles(Sequence[Any]):
    """Result handles that are made when they are asked for, so that a million take no memory."""

    def __init__(self, handle: Callable[[int], Any], indexes: range) -> None:
        self._handle = handle
        self._indexes = indexes

    def __len__(self) -> int:
        return len(self._indexes)

    @overload
    def __getitem__(self, index: int) -> Any: ...
    @overload
    def __getitem__(self, index: slice) -> Handles: ...
    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return Handles(self._handle, self._indexes[index])
        return self._handle(self._indexes[index])

    def __iter__(self) -> Iterator[Any]:
        return map(self._handle, self._indexes)

    def __repr__(self) -> str:
        return f"<{len(self)} result handles>"


class BulkSend:
    def __init__(self, task: Any, options: dict[str, Any]) -> None:
        if refused := options.keys() & {"task_id", "args", "kwargs", "producer", "connection"}:
            raise TypeError(f"delay_many takes no {min(refused)}=. Its options apply to every call.")
        self._task = task
        self._options = options
        self._ids = IdSeries()
        # What a call gave instead of a handle for its own id, such as an eager result.
        self._others: dict[int, Any] = {}
        self._duplicates: dict[str, str] = {}
        self._sent = self._in_doubt = 0

    def run(self, calls: Iterable[Any]) -> Handles:
        try:
            with ExitStack() as cleanup:
                self._send(calls, cleanup)
        except BaseException as error:
            self._explain(error)
            raise
        return Handles(self._handle, range(self._sent))

    def _send(self, calls: Iterable[Any], cleanup: ExitStack) -> None:
        task = self._task
        app = task.app
        # A base class with its own apply_async may send later, when this batch is long gone.
        if task.beatqueue_base.apply_async is not Task.apply_async or not can_batch(app):
            self._send_singly(calls)
            return
        producer = cleanup.enter_context(app.producer_or_acquire())
        with as_operational_errors(producer):
            batch = cleanup.enter_context(diverted(ManualBatch(producer.channel)))
        add = self._by_template(producer, batch) or self._by_apply_async(producer=producer)
        added, ids = 0, self._ids
        try:
            for args in calls:
                add(ids[added], args)
                added += 1
                if batch.is_due():
                    self._flush(batch, added)
        except Exception as error:
            # After a bad call, those before it are still sent. Another wait for the broker would not help.
            if not isinstance(error, OperationalError):
                self._flush(batch, added)
            raise
        self._flush(batch, added)

    def _send_singly(self, calls: Iterable[Any]) -> None:
        add = self._by_apply_async()
        for args in calls:
            task_id = self._ids[self._sent]
            try:
                result = add(task_id, args)
            except OperationalError:
                self._in_doubt = 1
                raise
            if result is not None and (self._task.app.conf.task_always_eager or result.id != task_id):
                self._others[self._sent] = result
            self._sent += 1

    def _by_apply_async(self, **own: Any) -> Callable[[str, Any], Any]:
        options = {"add_to_parent": False} | self._options | own
        return lambda task_id, args: self._task.apply_async(_as_args(args), task_id=task_id, **options)

    def _by_template(self, producer: Any, batch: ManualBatch) -> Callable[[str, Any], Any] | None:
        task = self._task
        app = task.app
        fixed, call = split(default_options(task) | self._options)
        if not is_unhooked(task) or call.keys() - {"countdown", "eta", "headers"}:
            return None
        if (template := find_template(app, task, task.name, fixed, producer)) is None:
            return None
        if parent := app.current_worker_task:
            call |= lineage(parent, call)
        to_wire, publish, reply_to = task.to_wire, template.publish, app.thread_oid

        receivers = signals.before_task_publish.receivers or signals.after_task_publish.receivers
        stencil = None if call or receivers else Stencil.cut(template)

        def add(task_id: str, args: Any) -> None:
            args, kwargs = to_wire(_as_args(args))
            if stencil and (message := stencil.fill(task_id, args, kwargs, reply_to)):
                batch.add(Outgoing(stencil.lane, message))
            else:
                publish(task_id, args, kwargs, reply_to, call, batch)

        return add

    def _flush(self, batch: ManualBatch, added: int) -> None:
        if self._in_doubt:
            return
        self._in_doubt = added - self._sent
        try:
            batch.flush()
        except OperationalError as error:
            if not isinstance(error, BrokerAway):
                # The server answered, and refused.
                self._in_doubt = 0
            raise
        self._sent, self._in_doubt, self._duplicates = added, 0, batch.duplicates
        # A worker may write to a full server in order to finish a task, not to flood it.
        batch.may_overfill = False

    def _handle(self, index: int) -> Any:
        if index in self._others:
            return self._others[index]
        task_id = self._ids[index]
        result = self._task.AsyncResult(self._duplicates.get(task_id, task_id))
        result.ignored = self._options.get("ignore_result", self._task.ignore_result)
        return result

    def _explain(self, error: Any) -> None:
        error.sent = Handles(self._handle, range(self._sent))
        error.in_doubt = Handles(self._handle, range(self._sent, self._sent + self._in_doubt))
        doubt = f" The next {self._in_doubt} were either all sent, or none." if self._in_doubt else ""
        error.add_note(f"delay_many sent the first {self._sent} calls.{doubt} The rest were not sent.")


def _as_args(args: Any) -> Any:
    # Elsewhere None means no arguments. Here it is a mistake, like any other bare value.
    return NotImplemented if args is None else args
