"""One annotation's values, to and from the wire."""

from contextlib import suppress
from datetime import date
from decimal import Decimal
from functools import cached_property
from typing import Any, NewType
from uuid import UUID

from pydantic import ConfigDict, TypeAdapter, ValidationError
from pydantic_core import SchemaSerializer, SchemaValidator, from_json, to_json

from beatqueue.tasks.payload.fidelity import difference
from beatqueue.tasks.payload.losses import loss
from beatqueue.tasks.payload.plain import detached, has_type_tag, identical, is_plain
from beatqueue.tasks.payload.problems import Misfit, Problem, problems_of
from beatqueue.tasks.payload.wire_schema import NON_FINITE_AS_CONSTANTS, WireSchema

# A class that pydantic does not know is checked with isinstance, and refused only if it is sent.
_CONFIG = ConfigDict(arbitrary_types_allowed=True)
# What a user's validator raises by accident on input of the wrong shape. pydantic lets these through.
_VALIDATOR_ACCIDENTS = (TypeError, AttributeError, LookupError, ArithmeticError)
_NOT_JSON = "JSON cannot carry this value, such as NaN, infinity or an object that pydantic cannot serialize"
_TYPE_TAG = "Celery's JSON reader would replace a dict whose keys are '__type__' and '__value__'"
# Annotations whose values always survive as `str(value)`, so that they need no trial trip.
_WRITTEN_AS_STR = {"uuid": UUID, "decimal": Decimal, "date": date}
_WRITTEN_AS_IS = {"int": int, "str": str, "bool": bool}


class Codec:
    def __init__(self, annotation: Any, namespace: dict[str, Any], strict: bool, context: Any) -> None:
        # NewType, as TypeAdapter refuses a config for a type that may have its own.
        adapter = TypeAdapter[Any](NewType("Payload", annotation), config=_CONFIG)  # type: ignore[arg-type]
        adapter.rebuild(_types_namespace=namespace)
        self.schema: Any = adapter.core_schema
        wire = WireSchema(self.schema)
        self.has_secrets = wire.has_secrets
        self._may_lose = wire.may_lose
        # A model's prebuilt validator and serializer would ignore the rewritten schema.
        self._validator = SchemaValidator(wire.schema, _use_prebuilt=False)
        self._serializer = _serializer(wire)
        self._str_type = None if "serialization" in self.schema else _WRITTEN_AS_STR.get(self.schema["type"])
        unconstrained = self.schema.keys() <= {"type", "metadata"}
        self._bare_type = _WRITTEN_AS_IS.get(self.schema["type"]) if unconstrained else None
        self._strict = strict or None
        self._context = context

    def read(self, value: Any) -> Any:
        """Check and convert a Python value or its wire form, and leave the original untouched.

        Senders and workers read alike, so a value may be written again at each step of its way.
        """
        try:
            return self._validate(value)
        except ValidationError as error:
            problems = problems_of(error)
        except _VALIDATOR_ACCIDENTS as error:
            problems = [Problem((), f"a validator raised {type(error).__name__}")]
        raise Misfit(*problems)

    def write(self, value: Any) -> Any:
        """Plain JSON data that is read as `value` is."""
        kind = type(value)
        if kind is self._bare_type and (kind is not str or value.isascii()):
            return value
        converted = self.read(value)
        if converted is value and (kind in (int, bool) or value is None or (kind is str and value.isascii())):
            return value
        if type(converted) is self._str_type:
            return str(converted)
        if self._may_lose and (problem := loss(value, converted)):
            raise Misfit(problem)
        try:
            return self._write_faithfully(self._serializer, value, converted)
        except Misfit:
            # Without its defaults, a model may read as another member of a union.
            with suppress(Misfit):
                return self._write_faithfully(self._serializer_of_defaults, value, converted)
            # A validator that cannot read its own output can still run once, on what the caller gave.
            if is_plain(value) and not has_type_tag(value):
                return detached(value)
            raise

    @cached_property
    def _serializer_of_defaults(self) -> SchemaSerializer:
        return _serializer(WireSchema(self.schema, omit_defaults=False))

    def _validate(self, value: Any) -> Any:
        try:
            return self._validator.validate_python(
                detached(value), strict=self._strict, context=self._context
            )
        except ValidationError:
            if not is_plain(value):
                raise
        # A strict type takes its wire form, such as a string for a UUID, only from JSON.
        return self._validator.validate_json(to_json(value), strict=self._strict, context=self._context)

    def _write_faithfully(self, serializer: SchemaSerializer, value: Any, converted: Any) -> Any:
        try:
            text = serializer.to_json(converted, by_alias=True, round_trip=True, warnings=False)
            wire = from_json(text, allow_inf_nan=False)
        except ValueError:
            raise Misfit(Problem((), _NOT_JSON)) from None
        if b'"__type__"' in text and has_type_tag(wire):
            raise Misfit(Problem((), _TYPE_TAG))
        if not identical(wire, value) and (problem := difference(converted, self.read(wire))):
            raise Misfit(problem)
        return wire


def _serializer(wire: WireSchema) -> SchemaSerializer:
    return SchemaSerializer(wire.schema, NON_FINITE_AS_CONSTANTS, _use_prebuilt=False)
