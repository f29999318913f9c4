"""Result handles whose `get()` gives the type that the task is annotated to return."""

from functools import cached_property, partial
from typing import Any

from celery import states
from celery.result import EagerResult

from beatqueue.tasks.celery_internals import ConvertsResult
from beatqueue.tasks.payload.codec import Codec
from beatqueue.tasks.payload.problems import Misfit
from beatqueue.tasks.payload.schema import Schema


class _ConvertedEagerResult(EagerResult):  # type: ignore[misc]
    """Its own class, as the result of a retry passes through `apply` more than once."""


class Results:
    beatqueue_schema: Schema

    def AsyncResult(self, *args: Any, **kwargs: Any) -> Any:
        result = super().AsyncResult(*args, **kwargs)  # type: ignore[misc]
        if codec := self.beatqueue_schema.result:
            # Extends whichever class the app or the base chose.
            kind = type(result)
            if kind not in self._result_classes:
                members = {"convert": staticmethod(partial(_read, codec))}
                self._result_classes[kind] = type(kind.__name__, (ConvertsResult, kind), members)
            result.__class__ = self._result_classes[kind]
        return result

    def apply(self, *args: Any, **options: Any) -> Any:
        result = super().apply(*args, **options)  # type: ignore[misc]
        if type(result) is EagerResult and result.successful() and (codec := self.beatqueue_schema.result):
            return _ConvertedEagerResult(
                result.id, _read(codec, result.result), states.SUCCESS, name=result.name
            )
        return result

    @cached_property
    def _result_classes(self) -> dict[type, type]:
        return {}

    @property
    def resultrepr_maxsize(self) -> Any:
        """How much of the result the worker logs."""
        try:
            codec = self.beatqueue_schema.result
        except TypeError:
            # Asked as the worker starts. One task's unusable annotation must not stop the others.
            return 0
        return 0 if codec and codec.has_secrets else super().resultrepr_maxsize  # type: ignore[misc]


def _read(codec: Codec, stored: Any) -> Any:
    try:
        return codec.read(stored)
    except Misfit:
        # Other code stored it: an older release, or a task that replaced this one.
        return stored
