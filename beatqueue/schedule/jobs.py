"""What a schedule sends and when, and its form in the database."""

import math
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache
from typing import Any

import msgspec
from kombu.utils import json as kombu_json

from beatqueue.schedule.names import digest
from beatqueue.schedule.triggers import Trigger

MAX_STORED_DEPTH = 32

_encode = msgspec.json.Encoder(order="sorted").encode


class Traits(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """What a `beat_schedule` entry cannot say. A stored format: add optional fields, and change none."""

    name: str | None = None
    description: str | None = None
    # The schedule as its author wrote it.
    expression: str | None = None
    enabled: bool = True
    overlap: bool = True
    # How many missed slots are made up.
    backlog: int = 1
    # How many slots are sent in all.
    limit: int | None = None
    is_cron_job: bool = False
    timeout_seconds: float | None = None
    # Dates, decimals and the like stand in the arguments in kombu's JSON form.
    has_tagged_values: bool = False


PLAIN = Traits()


@dataclass(slots=True)
class Job:
    id: str
    trigger: Trigger
    task: str
    args: Any
    kwargs: Any
    options: Any
    catch_up: int | None = None
    traits: Traits = PLAIN
    # The rest is known only to a replica whose code declares the job, or to its importer.
    fingerprint: int | None = None
    schedule: Any = None
    last_run_at: datetime | None = None


class Definition(msgspec.Struct, omit_defaults=True):
    """All of a job but its id and trigger. A stored format: add optional fields, and change none."""

    task: str
    args: list[Any] = []
    kwargs: dict[str, Any] = {}
    options: dict[str, Any] = {}
    catch_up: int | None = None
    # Some value is not JSON and stands here as a placeholder, so only a replica that holds it can send.
    needs_code: bool = False
    traits: Traits = PLAIN


decode_definition = msgspec.json.Decoder(Definition).decode


def encode_trigger(trigger: Trigger) -> str:
    return _encode(trigger).decode()


@lru_cache(maxsize=4096)
def decode_trigger(text: str) -> Trigger:
    trigger: Trigger = msgspec.json.decode(text, type=Trigger)
    return trigger


def encode_definition(job: Job) -> str:
    replaced: list[Any] = []
    parts = (_as_json(part, replaced) for part in (list(job.args), dict(job.kwargs), dict(job.options)))
    args, kwargs, options = parts
    definition = Definition(job.task, args, kwargs, options, job.catch_up, bool(replaced), job.traits)
    return _encode(definition).decode()


def decode_job(schedule_id: str, trigger: str, definition: str) -> Job | None:
    """None if the job cannot be sent from its row alone. Raises if the row is broken."""
    stored = decode_definition(definition)
    if stored.needs_code:
        return None
    call = [stored.args, stored.kwargs, stored.options]
    args, kwargs, options = kombu_json.loads(_encode(call)) if stored.traits.has_tagged_values else call
    when = decode_trigger(trigger)
    return Job(schedule_id, when, stored.task, args, kwargs, options, stored.catch_up, stored.traits)


def fingerprint(job: Job) -> int:
    return digest(f"{encode_trigger(job.trigger)}{encode_definition(job)}".encode())


def is_storable(value: Any) -> bool:
    replaced: list[Any] = []
    _as_json(value, replaced)
    return not replaced


def _as_json(value: Any, replaced: list[Any], depth: int = 0) -> Any:
    """Keep what JSON gives back unchanged. For the rest store its type, which all replicas agree on."""
    kind = type(value)
    if value is None or kind in (bool, int) or (kind is float and math.isfinite(value)) or _is_text(value):
        return value
    if depth < MAX_STORED_DEPTH:
        if kind is list:
            return [_as_json(item, replaced, depth + 1) for item in value]
        if kind is dict and all(map(_is_text, value)):
            return {key: _as_json(item, replaced, depth + 1) for key, item in value.items()}
    replaced.append(value)
    return {"__code__": kind.__qualname__}


def _is_text(value: Any) -> bool:
    return type(value) is str and (value.isascii() or value.encode(errors="replace").decode() == value)
