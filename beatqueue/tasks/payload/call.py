"""The arguments of one call, matched to parameters and converted together."""

import inspect
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from beatqueue.tasks.payload.codec import Codec
from beatqueue.tasks.payload.parameters import Parameter
from beatqueue.tasks.payload.problems import Misfit, Path, Problem

type Arguments = tuple[tuple[Any, ...], dict[str, Any]]
type Convert = Callable[[Codec, Any], Any]


class CallShape:
    """Which arguments a call takes. `by_name` are further keywords, which pass unchecked."""

    def __init__(
        self, declared: Iterable[tuple[inspect.Parameter, Parameter]], by_name: Iterable[str] = ()
    ) -> None:
        self.positional: list[Parameter] = []
        self.extra_args: Parameter | None = None
        self._extra_kwargs: Parameter | None = None
        self._keywords = {name: Parameter(name) for name in by_name}
        self._fixed: list[Parameter] = []
        for source, parameter in declared:
            if source.kind is source.VAR_POSITIONAL:
                self.extra_args = parameter
            elif source.kind is source.VAR_KEYWORD:
                self._extra_kwargs = parameter
            else:
                self._fixed.append(parameter)
                if source.kind is not source.KEYWORD_ONLY:
                    self.positional.append(parameter)
                if source.kind is not source.POSITIONAL_ONLY:
                    self._keywords = dict.fromkeys(parameter.aliases, parameter) | self._keywords
                    self._keywords[parameter.name] = parameter
        self._positions = {parameter.name: index for index, parameter in enumerate(self.positional)}
        self._defaulted = [parameter for parameter in self._fixed if parameter.make_default]
        every = [*self._fixed, self.extra_args, self._extra_kwargs]
        self.has_secrets = any(map(_has_secrets, every))
        self._writers = [each.codec.write if each.codec else _unchanged for each in self.positional]
        self._counts = {count for count in range(len(self.positional) + 1) if not self.missing(count, {})}

    def write_positional(self, args: tuple[Any, ...]) -> tuple[Any, ...] | None:
        """A quicker `convert` for a good call with no keywords. None leaves the call to `convert`."""
        if len(args) not in self._counts:
            return None
        try:
            return tuple(map(operator.call, self._writers, args, strict=False))
        except Misfit:
            return None

    def convert(
        self,
        convert: Convert,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        *,
        offset: int = 0,
        partial: bool = False,
        foreign: bool = False,
    ) -> Arguments:
        """Convert every argument, or raise `Misfit` with all that is wrong.

        `offset` positional arguments will come before `args`. With `partial`, required arguments may be
        missing. With `foreign`, unknown keywords pass.
        """
        problems: list[Problem] = []

        def converted(parameter: Parameter, value: Any, path: Path) -> Any:
            try:
                return convert(parameter.codec, value) if parameter.codec else value
            except Misfit as misfit:
                problems.extend(misfit.under(*path))

        new_args, room, filled = [], len(self.positional), offset + len(args)
        for index, value in enumerate(args, offset):
            if index < room:
                new_args.append(converted(self.positional[index], value, (self.positional[index].name,)))
            elif self.extra_args:
                new_args.append(converted(self.extra_args, value, (self.extra_args.name, index - room)))
            else:
                problems.append(Problem(("args",), f"takes {room} positional, but got {filled}"))
                break
        new_kwargs: dict[str, Any] = {}
        for key, value in kwargs.items():
            if parameter := self._keywords.get(key):
                if parameter.name in new_kwargs or self._positions.get(parameter.name, filled) < filled:
                    problems.append(Problem((key,), "given twice"))
                new_kwargs[parameter.name] = converted(parameter, value, (key,))
            elif not isinstance(key, str):
                problems.append(Problem(("kwargs",), "keys must be strings"))
            elif self._extra_kwargs or foreign:
                new_kwargs[key] = converted(self._extra_kwargs or Parameter(key), value, (key,))
            else:
                problems.append(Problem((key,), "no such parameter"))
        if not partial:
            problems += [Problem((name,), "missing") for name in self.missing(filled, new_kwargs)]
        if problems:
            raise Misfit(*problems)
        return tuple(new_args), new_kwargs

    def declares(self, keyword: str) -> bool:
        return keyword in self._keywords or self._extra_kwargs is not None

    def missing(self, filled: int, kwargs: Mapping[str, Any]) -> list[str]:
        """The required parameters that `filled` positional arguments and `kwargs` leave out."""
        rest = self._fixed[min(filled, len(self.positional)) :]
        return [parameter.name for parameter in rest if parameter.required and parameter.name not in kwargs]

    def read(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Arguments:
        """The arguments to call the function with."""
        args, kwargs = self.convert(Codec.read, args, kwargs)
        for parameter in self._defaulted:
            given = parameter.name in kwargs or self._positions.get(parameter.name, len(args)) < len(args)
            if parameter.make_default and not given:
                if parameter.name in self._keywords:
                    kwargs[parameter.name] = parameter.make_default()
                else:
                    args += (parameter.make_default(),)
        return args, kwargs

    def masked(self, args: Sequence[Any], kwargs: Mapping[str, Any], mask: Any) -> Arguments:
        """The arguments of a checked call, with `mask` in place of each that may hold a secret."""
        parameters = [*self.positional, *[self.extra_args] * len(args)]
        return (
            tuple(mask if _has_secrets(parameters[at]) else value for at, value in enumerate(args)),
            {
                key: mask if _has_secrets(self._keywords.get(key, self._extra_kwargs)) else value
                for key, value in kwargs.items()
            },
        )


def _unchanged(value: Any) -> Any:
    return value


def _has_secrets(parameter: Parameter | None) -> bool:
    return bool(parameter and parameter.codec and parameter.codec.has_secrets)
