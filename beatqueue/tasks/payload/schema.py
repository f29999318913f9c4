"""All that a task's annotations say."""

import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

from beatqueue.tasks.payload.call import Arguments, CallShape
from beatqueue.tasks.payload.codec import Codec
from beatqueue.tasks.payload.parameters import Annotations, Parameter
from beatqueue.tasks.payload.plain import detached
from beatqueue.tasks.payload.problems import Misfit, Problem

type Upgrade = Callable[[list[Any], dict[str, Any]], tuple[Sequence[Any], Mapping[str, Any]]]


class Schema:
    """Built on first use, when the names in the annotations exist. Its methods raise `Misfit`."""

    def __init__(
        self, annotations: Annotations, bind: bool, injected: Collection[str], upgrade: Upgrade | None
    ) -> None:
        self.injected = injected
        self._annotations = annotations
        self._bind = bind
        self._upgrade = upgrade

    @cached_property
    def _parameters(self) -> list[tuple[Any, Parameter]]:
        declared = list(self._annotations.signature().parameters.values())
        if self._bind and declared[0].kind is not declared[0].VAR_POSITIONAL:
            del declared[0]
        return [
            (each, Parameter(each.name) if each.name in self.injected else self._annotations.parameter(each))
            for each in declared
        ]

    @property
    def passed(self) -> list[tuple[Any, Parameter]]:
        return [pair for pair in self._parameters if pair[1].name not in self.injected]

    @property
    def description(self) -> str | None:
        return inspect.getdoc(self._annotations.function)

    @cached_property
    def result(self) -> Codec | None:
        return self._annotations.result()

    @cached_property
    def sent(self) -> CallShape:
        """What callers pass."""
        _ = self.result  # An unusable return annotation should stop the send, not the finished task.
        return CallShape(self.passed, by_name=self.injected)

    @cached_property
    def received(self) -> CallShape:
        """What the function takes."""
        _ = self.result
        return CallShape(self._parameters)

    def read(self, args: Sequence[Any], kwargs: Mapping[str, Any], upgrade: bool) -> Arguments:
        try:
            return self._read(args, kwargs)
        except Misfit as misfit:
            if not (upgrade and self._upgrade):
                raise
            try:
                args, kwargs = self._upgrade([*map(detached, args)], detached(dict(kwargs)))
                args, kwargs = tuple(args), dict(kwargs)
            except Exception as error:
                failure = Problem(("upgrade",), f"raised {type(error).__name__}, or gave no (args, kwargs)")
                raise Misfit(*misfit.problems, failure) from None
        return self._read(args, kwargs)

    def _read(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Arguments:
        if not (self.injected and hasattr(self._annotations.function, "__wrapped__")):
            return self.received.read(args, kwargs)
        # Under another decorator, either that is still to inject, or the base class already has.
        try:
            return self.sent.read(args, kwargs)
        except Misfit:
            with suppress(Misfit):
                return self.received.read(args, kwargs)
            raise

    def write_result(self, value: Any) -> Any:
        try:
            return self.result.write(value) if self.result else value
        except Misfit as misfit:
            raise Misfit(*misfit.under("return")) from None
