"""Reading a trace's context from a message, whose headers may hold anything."""

from collections.abc import Mapping
from typing import Any

from opentelemetry import propagate
from opentelemetry.context import Context


def context_of(headers: Mapping[Any, Any], base: Context) -> Context:
    return propagate.extract({key: value for key, value in headers.items() if type(value) is str}, base)


def write_context(headers: dict[str, Any], context: Context) -> None:
    # A retry has a copy of the headers of the run before it.
    for field in propagate.get_global_textmap().fields:
        headers.pop(field, None)
    propagate.inject(headers, context)
