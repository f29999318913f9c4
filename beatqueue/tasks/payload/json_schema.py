"""A task's wire form as JSON Schema."""

import inspect
from typing import Any

from pydantic.fields import FieldInfo
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import core_schema

from beatqueue.tasks.payload.codec import Codec
from beatqueue.tasks.payload.problems import Misfit
from beatqueue.tasks.payload.schema import Schema

_BASE64 = {
    "type": "object",
    "properties": {"base64": {"type": "string", "contentEncoding": "base64"}},
    "required": ["base64"],
    "additionalProperties": False,
}


class _Generator(GenerateJsonSchema):
    def bytes_schema(self, schema: core_schema.BytesSchema) -> dict[str, Any]:
        return {"anyOf": [super().bytes_schema(schema), _BASE64]}

    def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> dict[str, Any]:
        return {"$comment": "JSON Schema cannot describe this type."}


def json_schema(name: str, schema: Schema) -> dict[str, Any]:
    """The arguments by name. `x-positional` gives their order, and `x-result` the result."""
    parameters = schema.passed
    codecs = {parameter.name: parameter.codec for _, parameter in parameters} | {"return": schema.result}
    inputs: Any = [(key, "validation", codec.schema) for key, codec in codecs.items() if codec]
    generated, definitions = _Generator().generate_definitions(inputs)
    described: dict[str, Any] = {key: {} for key in codecs} | {
        key: each for (key, _), each in generated.items()
    }

    whole: dict[str, Any] = {"$schema": _Generator.schema_dialect, "title": name}
    if schema.description:
        whole["description"] = schema.description
    whole |= {"type": "object", "properties": {}, "required": [], "additionalProperties": False}
    whole["x-positional"] = [parameter.name for parameter in schema.sent.positional]
    for declared, parameter in parameters:
        own = described[parameter.name]
        if declared.kind is declared.VAR_KEYWORD:
            whole["additionalProperties"] = own
        elif declared.kind is declared.VAR_POSITIONAL:
            whole["x-extra-positional"] = own
        else:
            notes = {"description": parameter.description} if parameter.description else {}
            whole["properties"][parameter.name] = own | notes | _default(declared.default, parameter.codec)
            whole["required"] += [parameter.name] * parameter.required
    whole["x-result"] = described["return"]
    return whole | ({"$defs": definitions} if definitions else {})


def _default(default: Any, codec: Codec | None) -> dict[str, Any]:
    if isinstance(default, FieldInfo):
        default = (
            inspect.Parameter.empty if default.is_required() or default.default_factory else default.default
        )
    if default is inspect.Parameter.empty or codec is None or codec.has_secrets:
        return {}
    try:
        return {"default": codec.write(default)}
    except Misfit:
        return {}
