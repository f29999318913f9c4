"""A function's parameters and result, each with the codec of its annotation."""

import inspect
from annotationlib import Format
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Annotated, Any, Never, NoReturn, get_type_hints

from pydantic import AliasChoices, Field, PydanticUserError, SkipValidation
from pydantic.fields import FieldInfo
from pydantic_core import SchemaError

from beatqueue.tasks.payload.codec import Codec


@dataclass(frozen=True, slots=True)
class Parameter:
    name: str
    #: None if values pass unchecked.
    codec: Codec | None = None
    required: bool = False
    aliases: tuple[str, ...] = ()
    #: Makes the default where it is given with `Field(...)`, which Python would pass as it stands.
    make_default: Callable[[], Any] | None = None
    description: str | None = None


@dataclass(frozen=True)
class Annotations:
    """Resolves a function's annotations, which may name things defined after the function."""

    function: Callable[..., Any]
    #: The names around a function that is not at the top of its module.
    scope: Mapping[str, Any] = field(default_factory=dict)
    strict: bool = False
    context: Any = None

    def signature(self) -> inspect.Signature:
        return inspect.signature(self.function, annotation_format=Format.FORWARDREF)

    def parameter(self, declared: inspect.Parameter) -> Parameter:
        hint = Any if declared.annotation is declared.empty else declared.annotation
        hint = self._resolve(declared.name, hint)
        if declared.default is declared.empty:
            info = FieldInfo.from_annotation(hint)
        else:
            info = FieldInfo.from_annotated_attribute(hint, declared.default)
        python_has_default = declared.default is not declared.empty and not isinstance(
            declared.default, FieldInfo
        )
        if info.is_required() or python_has_default:
            make_default = None
        else:
            make_default = lambda: info.get_default(call_default_factory=True, validated_data={})  # noqa: E731
        return Parameter(
            declared.name,
            self._codec(declared.name, info, accepts_none=declared.default is None),
            required=info.is_required(),
            aliases=_aliases(info),
            make_default=make_default,
            description=info.description,
        )

    def result(self) -> Codec | None:
        hint = self.signature().return_annotation
        if hint is inspect.Signature.empty:
            return None
        hint = self._resolve("return", hint)
        return None if hint in (Never, NoReturn) else self._codec("return", FieldInfo.from_annotation(hint))

    def _namespace(self) -> dict[str, Any]:
        function = inspect.unwrap(self.function)
        type_parameters = {variable.__name__: variable for variable in function.__type_params__}
        return {**function.__globals__, **self.scope, **type_parameters}

    def _resolve(self, name: str, hint: Any) -> Any:
        # One at a time, so that an injected parameter's annotation need not resolve.
        holder = SimpleNamespace(__annotations__={name: hint})
        namespace = self._namespace()
        try:
            # Distinct locals stop typing from reusing what another module's "Item" meant.
            return get_type_hints(holder, namespace, dict(namespace), include_extras=True)[name]
        except (NameError, AttributeError) as error:
            raise self._unusable(name, error) from None

    def _codec(self, name: str, info: FieldInfo, accepts_none: bool = False) -> Codec | None:
        if any(mark is SkipValidation or type(mark) is SkipValidation for mark in info.metadata):
            return None
        hint: Any = Annotated[info.annotation, Field(discriminator=info.discriminator), *info.metadata]
        try:
            codec = Codec(hint | None if accepts_none else hint, self._namespace(), self.strict, self.context)
        except (NameError, PydanticUserError, SchemaError) as error:
            raise self._unusable(name, error) from None
        codec.has_secrets |= not info.repr
        return codec

    def _unusable(self, name: str, error: Exception) -> TypeError:
        return TypeError(
            f"Cannot check {name!r} of {self.function.__module__}.{self.function.__qualname__}: "
            f"{str(error).splitlines()[0]}. Its type must exist at run time, not only under TYPE_CHECKING. "
            "To leave a parameter unchecked, list it in @task(injected=...) or annotate it with "
            "pydantic.SkipValidation."
        )


def _aliases(info: FieldInfo) -> tuple[str, ...]:
    alias = info.validation_alias
    choices = alias.choices if isinstance(alias, AliasChoices) else [alias]
    return tuple(choice for choice in choices if isinstance(choice, str))
