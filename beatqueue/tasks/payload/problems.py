"""What is wrong with a payload, in words that show none of its values."""

import dataclasses
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from pydantic import BaseModel, Secret, SecretBytes, SecretStr, ValidationError
from pydantic_core import ErrorDetails
from pydantic_core.core_schema import ErrorType

from beatqueue.tasks.errors import PayloadError

SECRET_TYPES = (Secret, SecretStr, SecretBytes)
MASK = "***"
MAX_PROBLEMS_SHOWN = 50
MAX_KEY_CHARACTERS = 60
# Shorter values are masked only as whole words, or every "a" in a message would be.
MIN_CHARACTERS_MASKED_INSIDE_WORDS = 4

# The errors whose text comes from a validator's author, or from a parser that may quote its input.
_FREE_TEXT = {"value_error", "assertion_error", "iteration_error", "mapping_type", "get_attribute_error"}
_FIXED_TEXT = set(ErrorType.__args__) - _FREE_TEXT  # type: ignore[attr-defined]

type Path = tuple[str | int, ...]


class Problem(NamedTuple):
    path: Path
    reason: str

    def __str__(self) -> str:
        return f"{''.join(map(_step, self.path)).removeprefix('.')}: {self.reason}"


class Misfit(Exception):
    """Carries problems up to where the task's name is known."""

    def __init__(self, *problems: Problem) -> None:
        self.problems = problems

    def under(self, *path: str | int) -> list[Problem]:
        return [Problem(path + problem.path, problem.reason) for problem in self.problems]

    def error(self, task_name: str) -> PayloadError:
        return PayloadError(f"Bad payload for task {task_name}: {self}")

    def __str__(self) -> str:
        text = "; ".join(map(str, self.problems[:MAX_PROBLEMS_SHOWN]))
        more = len(self.problems) - MAX_PROBLEMS_SHOWN
        return f"{text}; and {more} more" if more > 0 else text


def problems_of(error: ValidationError) -> list[Problem]:
    return [Problem(_path(detail["loc"]), _reason(detail)) for detail in error.errors(include_url=False)]


def _step(step: str | int) -> str:
    if isinstance(step, int):
        return f"[{step}]"
    return f".{step}" if step.isidentifier() else f"[{step[:MAX_KEY_CHARACTERS]!r}]"


def _path(location: Path) -> Path:
    # pydantic puts a bad dict key, which is a value, just before "[key]".
    if "[key]" in location:
        return (*location[: location.index("[key]") - 1], "key")
    return location


def _reason(detail: ErrorDetails) -> str:
    if detail["type"] == "union_tag_invalid":
        return "{discriminator} should be one of {expected_tags}".format_map(detail["ctx"])
    if detail["type"] == "uuid_parsing":
        return "Input should be a valid UUID"
    if detail["type"] in _FIXED_TEXT:
        return detail["msg"]
    return " ".join(_masked(detail["msg"], _texts(detail["input"], set())).split())


def _masked(message: str, texts: Iterable[str]) -> str:
    lowered = message.lower()
    quoted = {form for text in texts for form in (text, text.strip(), repr(text)[1:-1]) if form}
    for text in sorted((text for text in quoted if text.lower() in lowered), key=len, reverse=True):
        pattern = re.escape(text)
        if len(text) < MIN_CHARACTERS_MASKED_INSIDE_WORDS:
            pattern = rf"(?<!\w){pattern}(?!\w)"
        message = re.sub(pattern, MASK, message, flags=re.IGNORECASE)
    return message


def _texts(value: Any, seen: set[int]) -> Iterator[str]:
    """Each value inside `value`, as a message might spell it."""
    parts: Iterable[Any]
    if isinstance(value, SECRET_TYPES):
        parts = [value.get_secret_value()]
    elif isinstance(value, Mapping):
        parts = value.values()
    elif isinstance(value, BaseModel):
        parts = vars(value).values()
    elif dataclasses.is_dataclass(value):
        parts = [getattr(value, field.name, None) for field in dataclasses.fields(value)]
    elif isinstance(value, list | tuple | set | frozenset):
        parts = value
    elif isinstance(value, bytes):
        yield from (value.decode(errors="replace"), repr(value)[2:-1])
        return
    else:
        yield str(value)
        return
    if id(value) not in seen:
        seen.add(id(value))
        for part in parts:
            yield from _texts(part, seen)
