"""The sender's check, on each of a task's ways to build a message."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from celery import Task, group
from celery.beat import BeatLazyFunc
from celery.canvas import Signature
from celery.utils.functional import maybe_list
from celery.utils.saferepr import saferepr

from beatqueue.tasks.call_options import refuse_misspelt
from beatqueue.tasks.errors import PayloadError
from beatqueue.tasks.payload.call import Arguments, Convert
from beatqueue.tasks.payload.codec import Codec
from beatqueue.tasks.payload.partial import write_or_keep, write_partial
from beatqueue.tasks.payload.plain import is_plain
from beatqueue.tasks.payload.problems import MASK, Misfit, Problem
from beatqueue.tasks.payload.schema import Schema
from beatqueue.tasks.publish.awaiting import send_from_a_thread
from beatqueue.tasks.publish.bulk import BulkSend
from beatqueue.tasks.publish.direct import direct_for

ALL_MASKED = {"argsrepr": f"({MASK})", "kwargsrepr": f"{{{MASK}}}"}


class Sending:
    """Comes before the user's base class, so that a base that sends later still refuses now."""

    name: str
    app: Any
    beatqueue_schema: Schema
    beatqueue_base: Any
    beatqueue_rules: Any
    #: Whether the base class may add arguments in its `apply_async`.
    beatqueue_base_adds_arguments: bool

    def to_wire(
        self, args: Sequence[Any] | None = None, kwargs: Mapping[str, Any] | None = None
    ) -> Arguments:
        """Check a call as `apply_async` does, and return its arguments as plain JSON data."""
        if not kwargs and type(args) is tuple and (wire := self.beatqueue_schema.sent.write_positional(args)):
            return wire, {}
        return self._write(args, kwargs, partial=self.beatqueue_base_adds_arguments)

    def apply_async(self, args: Any = None, kwargs: Any = None, *positional: Any, **options: Any) -> Any:
        shape = self.beatqueue_schema.sent
        if _is_relayed(self.app, options):
            args, kwargs = self._write_relayed(args, kwargs)
            if shape.has_secrets:
                options = ALL_MASKED | options
        else:
            args, kwargs = self.to_wire(args, kwargs)
            if options:
                _check_followers(self.app, options)
            options = self.beatqueue_options(args, kwargs, options)
        return super().apply_async(args, kwargs, *positional, **options)  # type: ignore[misc]

    def beatqueue_options(self, args: Any, kwargs: Any, options: dict[str, Any]) -> dict[str, Any]:
        """`options`, with those that follow from a checked call."""
        shape = self.beatqueue_schema.sent
        if shape.has_secrets:
            shown_args, shown_kwargs = shape.masked(args, kwargs, MASK)
            options.setdefault("argsrepr", saferepr(shown_args, self.app.amqp.argsrepr_maxsize))
            options.setdefault("kwargsrepr", saferepr(shown_kwargs, self.app.amqp.kwargsrepr_maxsize))
        return options

    def delay(self, /, *args: Any, **kwargs: Any) -> Any:
        if self.beatqueue_base.delay is Task.delay and (direct := direct_for(self)):
            wire = None if kwargs else self.beatqueue_schema.sent.write_positional(args)
            args, kwargs = (wire, kwargs) if wire else self._write(args, kwargs)
            if (result := direct.send(args, kwargs)) is not None:
                return result
        return super().delay(*args, **kwargs)  # type: ignore[misc]

    def delay_many(self, calls: Iterable[Any], /, **options: Any) -> Sequence[Any]:
        """Send one task for each tuple of arguments, in batches. `options` are those of `apply_async`.

        An exception has the attributes `sent` and `in_doubt`: the handles of the calls that were sent,
        and of those after them that may have been.
        """
        refuse_misspelt(options)
        return BulkSend(self, options).run(calls)

    async def adelay(self, /, *args: Any, **kwargs: Any) -> Any:
        """`delay`, without blocking the event loop."""
        return await send_from_a_thread(self, args, kwargs)

    @property
    def beatqueue_varies_by_call(self) -> bool:
        """Whether `apply_async` does more for a call than to check it."""
        shadow_name = type(self).shadow_name  # type: ignore[attr-defined]
        has_own_headers = self.beatqueue_schema.sent.has_secrets or self.beatqueue_rules.has_headers
        return has_own_headers or shadow_name is not Task.shadow_name

    def signature(self, *args: Any, **kwargs: Any) -> Any:
        signature = super().signature(*args, **kwargs)  # type: ignore[misc]
        if signature.options.get("retries"):
            return signature
        shape = self.beatqueue_schema.sent
        try:
            signature.args, signature.kwargs = write_partial(
                shape, signature.args, signature.kwargs, BeatLazyFunc, signature.immutable
            )
            if signature.immutable and not self.beatqueue_base_adds_arguments:
                shape.convert(lambda _, value: value, signature.args, signature.kwargs)
        except Misfit as misfit:
            raise misfit.error(self.name) from None
        return signature

    subtask = signature

    def signature_from_request(
        self, request: Any = None, args: Any = None, kwargs: Any = None, *positional: Any, **options: Any
    ) -> Any:
        signature = super().signature_from_request(request, args, kwargs, *positional, **options)  # type: ignore[misc]
        # Here, because retry() turns an error from the send itself into a rejection.
        if args is not None or kwargs is not None:
            base_adds = self.beatqueue_base_adds_arguments
            signature.args, signature.kwargs = self._write(
                signature.args, signature.kwargs, partial=base_adds, foreign=base_adds
            )
        return signature

    def map(self, it: Iterable[Any]) -> Any:
        return self._mask(super().map([self.to_wire((item,))[0][0] for item in it]))  # type: ignore[misc]

    def starmap(self, it: Iterable[Any]) -> Any:
        return self._mask(super().starmap(self._write_each(it)))  # type: ignore[misc]

    def chunks(self, it: Iterable[Any], n: int) -> Any:
        chunks = super().chunks(self._write_each(it), n)  # type: ignore[misc]
        if self.beatqueue_schema.sent.has_secrets:
            # chunks would drop the options that mask its arguments.
            return group([self._mask(part) for part in chunks.group().tasks], app=self.app)
        return chunks

    def _mask(self, signature: Any) -> Any:
        if not self.beatqueue_schema.sent.has_secrets:
            return signature
        # A plain signature, as Celery 5.6 sends a map without its options.
        plain = Signature({**signature, "subtask_type": None}, app=self.app)
        return plain.set(route_name=self.name, **ALL_MASKED)

    def _write_each(self, calls: Iterable[Any]) -> list[tuple[Any, ...]]:
        return [self.to_wire(tuple(args))[0] for args in calls]

    def _write(self, args: Any, kwargs: Any, convert: Convert = Codec.write, **leniency: Any) -> Arguments:
        args, kwargs = () if args is None else args, kwargs or {}
        try:
            if not isinstance(args, list | tuple):
                raise Misfit(Problem(("args",), "must be a list or a tuple; one argument is (value,)"))
            if not isinstance(kwargs, Mapping):
                raise Misfit(Problem(("kwargs",), "must be a dict"))
            return self.beatqueue_schema.sent.convert(convert, args, kwargs, **leniency)
        except Misfit as misfit:
            raise misfit.error(self.name) from None

    def _write_relayed(self, args: Any, kwargs: Any) -> Arguments:
        """Leave plain data for the next worker to judge, as it may be from or for another release.

        An error here would fail the task before this one, whose work is done.
        """
        with suppress(PayloadError):
            return self._write(args, kwargs, partial=True, foreign=True, convert=_write_unless_plain)
        return args, kwargs


class AfterBase(Task):  # type: ignore[misc]
    """Comes after a base class that may add arguments, and checks the whole call."""

    def apply_async(self, args: Any = None, kwargs: Any = None, *positional: Any, **options: Any) -> Any:
        if not _is_relayed(self.app, options):
            # The base may also add keywords that its own __call__ takes out again.
            args, kwargs = self._write(args, kwargs, foreign=True)
        return super().apply_async(args, kwargs, *positional, **options)


def _write_unless_plain(codec: Codec, value: Any) -> Any:
    return value if is_plain(value) else codec.write(value)


def _is_relayed(app: Any, options: Mapping[str, Any]) -> bool:
    """Whether Celery sends this for a running task: a retry, or its next step or callback."""
    if options.get("retries"):
        return True
    parent_id = options.get("parent_id")
    parent = parent_id and app.current_worker_task
    return bool(parent and parent.request.id == parent_id and not parent.request.is_eager)


def _check_followers(app: Any, options: Mapping[str, Any]) -> None:
    """Check later steps and callbacks, now that each is known to get one more argument."""
    for follower in (*(options.get("chain") or ()), *(maybe_list(options.get("link")) or ())):
        task = app.tasks.get(follower["task"])
        if isinstance(task, Sending):
            follower["args"], follower["kwargs"] = task._write(
                follower.get("args"),
                follower.get("kwargs"),
                convert=write_or_keep,
                offset=0 if follower.get("immutable") else 1,
                partial=task.beatqueue_base_adds_arguments,
            )
