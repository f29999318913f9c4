"""Rewrites a pydantic core schema, so that what it writes is what it reads.

pydantic's own JSON is made for display: it masks secrets, leaves out excluded fields, may use names
that it does not accept back, and forgets which fields were set.
"""

import base64
import dataclasses
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, get_origin

from pydantic_core import PydanticSerializationUnexpectedValue, core_schema

from beatqueue.tasks.payload.problems import SECRET_TYPES

type Node = dict[str, Any]

# The keys under which a core schema holds other schemas. The rest hold the user's own data.
_BRANCHES = frozenset({
    "arguments_schema", "choices", "definitions", "extras_keys_schema", "extras_schema", "fields",
    "items_schema", "json_schema", "keys_schema", "lax_schema", "python_schema", "return_schema", "schema",
    "serialization", "steps", "strict_schema", "values_schema", "var_args_schema", "var_kwargs_schema",
})  # fmt: skip
_FIELDS = frozenset({"model-field", "dataclass-field", "typed-dict-field"})
_EMPTY_FACTORIES = (list, dict, set, frozenset, tuple)
# So that NaN and infinity are refused for what they are. By default they would be written as null.
NON_FINITE_AS_CONSTANTS: Any = {"ser_json_inf_nan": "constants"}


class WireSchema:
    def __init__(self, schema: Any, omit_defaults: bool = True) -> None:
        self._omit_defaults = omit_defaults
        #: Whether a value may hold something that its type keeps out of sight.
        self.has_secrets = False
        #: Whether conversion may round a number, or merge two keys.
        self.may_lose = False
        self.schema = self._rewrite(schema, {})

    def _rewrite(self, node: Any, config: Node) -> Any:
        if isinstance(node, list | tuple):
            return type(node)(self._rewrite(child, config) for child in node)
        if not isinstance(node, dict):
            return node
        if not isinstance(node.get("type"), str):
            return {key: self._rewrite(child, config) for key, child in node.items()}
        config = node.get("config", config)
        node = {key: self._rewrite(part, config) if key in _BRANCHES else part for key, part in node.items()}
        self.has_secrets |= _is_secret(node)
        self.may_lose |= node["type"] == "float" or _converts_keys(node)
        if "config" in node:
            node["config"] = NON_FINITE_AS_CONSTANTS | config
        match node["type"]:
            case kind if kind in _FIELDS:
                _carry_field(node, config)
            case "model-fields" | "typed-dict":
                for name, field in node["fields"].items():
                    _name_field(name, field)
            case "dataclass-args":
                for field in node["fields"]:
                    _name_field(field["name"], field)
            case "model" if self._omit_defaults:
                _omit_unset_defaults(node)
            case "json-or-python" if _masks(node):
                revealed = node["json_schema"].get("schema")
                node["serialization"] = core_schema.plain_serializer_function_ser_schema(
                    _reveal, return_schema=revealed
                )
            case "json-or-python" if _is_sequence(node["python_schema"]):
                node["python_schema"] = core_schema.no_info_before_validator_function(
                    _as_list, node["python_schema"]
                )
            case "bytes" if not config.keys() & {"ser_json_bytes", "val_json_bytes"}:
                return _carry_any_bytes(node)
            case "generator":
                # pydantic would check an Iterable only as the task's body consumed it.
                node["type"] = "list"
        return node


def _masks(node: Node) -> bool:
    serializer = node.get("serialization", {}).get("function")
    return getattr(serializer, "__name__", "").startswith("_serialize_secret")


def _converts_keys(node: Node) -> bool:
    return node.get("keys_schema", {}).get("type", "any") not in ("any", "str")


def _is_sequence(node: Node) -> bool:
    cls = node.get("steps", [node])[0].get("cls")
    return (get_origin(cls) or cls) is Sequence


def _as_list(value: Any) -> Any:
    """pydantic keeps the type of a `Sequence`, which JSON cannot."""
    return list(value) if type(value) in (tuple, deque, range) else value


def _is_secret(node: Node) -> bool:
    if _masks(node) or node.get("serialization_exclude") or node["type"] == "multi-host-url":
        return True
    cls = node.get("cls")
    if not isinstance(cls, type):
        return False
    fields = dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else ()
    fields += tuple(getattr(cls, "__pydantic_fields__", {}).values())
    return issubclass(cls, SECRET_TYPES) or any(not field.repr for field in fields)


def _reveal(secret: Any) -> Any:
    if not isinstance(secret, SECRET_TYPES):
        # Tells a union to try its next member.
        raise PydanticSerializationUnexpectedValue("not a secret")
    return secret.get_secret_value()


def _carry_field(field: Node, config: Node) -> None:
    for key in ("serialization_exclude", "serialization_exclude_if", "serialization_alias"):
        field.pop(key, None)
    if not config.get("validate_by_alias", True):
        field.pop("validation_alias", None)


def _name_field(name: str, field: Node) -> None:
    """Write the field under the first flat name that it is read by."""
    alias = field.get("validation_alias", name)
    if isinstance(alias, str):
        field["serialization_alias"] = alias
        return
    paths = alias if isinstance(alias[0], list) else [alias]
    flat = [path[0] for path in paths if len(path) == 1]
    if flat:
        field["serialization_alias"] = flat[0]
    else:
        field["validation_alias"] = [*paths, [name]]
        field["serialization_alias"] = name


def _omit_unset_defaults(model: Node) -> None:
    """Keep `model_fields_set`, so that `model_dump(exclude_unset=True)` means the same in the worker."""
    body = model["schema"]
    while body["type"].startswith("function-") and "schema" in body:
        body = body["schema"]
    if "serialization" in model or model.get("root_model") or body["type"] != "model-fields":
        return
    defaults = {}
    for name, field in body["fields"].items():
        schema = field["schema"]
        # A union needs its tag even where that is the default.
        if schema["type"] != "default" or schema["schema"]["type"] == "literal":
            continue
        if "default" in schema:
            defaults[name] = field["serialization_alias"], schema["default"]
        elif schema.get("default_factory") in _EMPTY_FACTORIES:
            defaults[name] = field["serialization_alias"], schema["default_factory"]()

    def write(instance: Any, write_all: Callable[[Any], Node]) -> Node:
        written = write_all(instance)
        if isinstance(instance, model["cls"]):
            for name in defaults.keys() - instance.__pydantic_fields_set__:
                key, default = defaults[name]
                if instance.__dict__.get(name) == default:
                    written.pop(key, None)
        return written

    if defaults:
        model["serialization"] = core_schema.wrap_serializer_function_ser_schema(write)


def _carry_any_bytes(node: Node) -> Any:
    """Text as a string, which is how pydantic reads one; other bytes as `{"base64": ...}`."""
    return core_schema.no_info_before_validator_function(
        _read_bytes,
        {**{key: part for key, part in node.items() if key != "ref"}, "strict": False},
        ref=node.get("ref"),
        serialization=node.get("serialization")
        or core_schema.plain_serializer_function_ser_schema(_write_bytes),
    )


def _write_bytes(value: Any) -> str | dict[str, str]:
    if not isinstance(value, bytes):
        raise PydanticSerializationUnexpectedValue("not bytes")
    try:
        return value.decode()
    except UnicodeDecodeError:
        return {"base64": base64.b64encode(value).decode()}


def _read_bytes(value: Any) -> Any:
    if type(value) is dict and value.keys() == {"base64"} and type(value["base64"]) is str:
        return base64.b64decode(value["base64"], validate=True)
    return value
