"""Masking positional arguments. `shown` has masked all that can be told without the task's signature."""

import ast
import inspect
from annotationlib import Format
from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Any

from beatqueue.masking import MASK, masked


def discreet[R](tasks: Mapping[str, Any], record: R) -> R:
    """A copy of one of `Queues`' records."""
    changes: dict[str, Any] = {}
    if args := getattr(record, "args", None):
        changes["args"] = _without_secret_positions(tasks.get(getattr(record, "task", "")), args)
    if letter := getattr(record, "letter", None):
        changes["letter"] = discreet(tasks, letter)
    if sightings := getattr(record, "sightings", None):
        changes["sightings"] = tuple(discreet(tasks, sighting) for sighting in sightings)
    return replace(record, **changes)  # type: ignore[type-var]


@lru_cache(maxsize=1024)
def _secret_places(task: Any) -> set[int]:
    names = inspect.signature(task.run, annotation_format=Format.FORWARDREF).parameters
    return {place for place, name in enumerate(names) if masked({name: None})[name] == MASK}


def _without_secret_positions(task: Any, args: str) -> str:
    """In `login("ann", "hunter2")`, only the task's signature tells which one is the password."""
    if not (secret := task and _secret_places(task)):
        return args
    try:
        values = ast.parse(args, mode="eval").body.elts  # type: ignore[attr-defined]
    except SyntaxError, ValueError, AttributeError, RecursionError, MemoryError:
        return MASK
    return f"({', '.join(MASK if place in secret else ast.unparse(one) for place, one in enumerate(values))})"
