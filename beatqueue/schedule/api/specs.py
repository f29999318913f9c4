"""From the arguments of `Schedules.upsert` to a checked job."""

import json
from collections.abc import Collection, Mapping
from contextlib import suppress
from datetime import datetime, timedelta, tzinfo
from difflib import get_close_matches
from functools import cached_property, lru_cache
from typing import Any, TypedDict

from celery.schedules import crontab
from kombu.utils import json as kombu_json

from beatqueue.schedule import readings
from beatqueue.schedule.clock import NEVER, SECOND
from beatqueue.schedule.errors import InvalidSchedule
from beatqueue.schedule.jobs import MAX_STORED_DEPTH, Job, Traits, is_storable
from beatqueue.schedule.names import digest
from beatqueue.schedule.readings import CatchUp, Duration, Moment, quoted
from beatqueue.schedule.timetables import interval, read_schedule
from beatqueue.schedule.triggers import Adjusted, Cron, Interval, Once, Timetable
from beatqueue.schedule.wording import short_duration
from beatqueue.tasks.errors import PayloadError

MAX_ARGUMENT_BYTES = 1024 * 1024
# Enough of a cron's gaps to find its longest in any usual case.
GAPS_SAMPLED = 8
_NOT_OPTIONS = {"task_id", "eta", "producer", "connection", "args", "kwargs"}
_DURATIONS = {"countdown", "expires", "time_limit", "soft_time_limit"}
_OPTIONS = _DURATIONS | {
    *("queue", "exchange", "exchange_type", "routing_key", "priority", "headers", "serializer"),
    *("retry", "retry_policy", "retries", "ignore_result", "shadow", "link", "link_error", "delivery_mode"),
    *("expiration", "timeout", "confirm_timeout", "reply_to", "compression"),
}
# Celery takes any option, and another app may have the task, so only a near miss counts as a slip.
SLIP_LIKENESS = 0.85


class Spec(TypedDict, total=False):
    """The keyword arguments of `Schedules.upsert`. One that is None counts as left out."""

    # One of these three.
    cron: str | crontab | None
    every: Duration | None
    at: Moment | None
    # For `cron`, and for times without an offset. By default the app's.
    timezone: str | tzinfo | None
    args: list[Any] | tuple[Any, ...] | None
    kwargs: Mapping[str, Any] | None
    queue: str | None
    # For `apply_async`.
    options: Mapping[str, Any] | None
    name: str | None
    description: str | None
    # No slot is before `start` or after `end`. An interval counts from `start`.
    start: Moment | None
    end: Moment | None
    # How many slots are sent in all.
    limit: int | None
    # Each slot is put off by up to this.
    jitter: Duration | None
    # "latest" by default.
    catch_up: CatchUp | None
    # True by default.
    overlap: bool | str | None
    dst: str | None
    enabled: bool | None


_KEYS = {"id", "task", *Spec.__annotations__}


class Specs:
    def __init__(self, app: Any) -> None:
        self._app = app
        self._task_like = lru_cache(lambda name: _slip_for(name, app.tasks))

    def job(self, given: Mapping[str, Any]) -> Job:
        """Raises `InvalidSchedule`, or `PayloadError` for arguments that do not fit a `@task`."""
        try:
            if not isinstance(given, Mapping):
                raise ValueError(f"it must be a dict with id and task, not a {type(given).__name__}")
            spec = {name: value for name, value in given.items() if value is not None}
            _refuse_unknown(spec)
            schedule_id = readings.read_id(spec.get("id"))
            task = _task_name(spec.get("task"))
            trigger = self._trigger(schedule_id, spec)
            window, backlog = readings.read_catch_up(spec["catch_up"]) if "catch_up" in spec else (None, 1)
            call, is_tagged = self._call(task, spec)
            traits = Traits(
                name=readings.read_text("name", spec.get("name")),
                description=readings.read_text("description", spec.get("description")),
                expression=" ".join(cron.split()) if isinstance(cron := spec.get("cron"), str) else None,
                enabled=readings.read_flag("enabled", spec.get("enabled", True)),
                overlap=readings.read_overlap(spec.get("overlap", True)),
                backlog=backlog,
                limit=readings.read_count("limit", spec["limit"]) if "limit" in spec else None,
                has_tagged_values=is_tagged,
            )
            self._check_task(task, call[2], traits)
        except ValueError as error:
            named = f" {quoted(given['id'])}" if isinstance(given, Mapping) and given.get("id") else ""
            kind = PayloadError if isinstance(error, PayloadError) else InvalidSchedule
            raise kind(f"The schedule{named} is refused: {error}") from None
        return Job(schedule_id, trigger, task, call[0], call[1], call[2], window, traits)

    def _check_task(self, name: str, options: Mapping[str, Any], traits: Traits) -> None:
        if "queue" not in options and (meant := self._task_like(name)):
            raise ValueError(
                f"this app has no task {quoted(name)}. Did you mean {meant!r}? "
                "If another app's workers run it, give its queue"
            )
        rules = getattr(self._app.tasks.get(name), "beatqueue_rules", None)
        if not traits.overlap and rules and (held := {"unique", "debounce"}.intersection(rules.names)):
            raise ValueError(
                f"overlap=False cannot go with the {min(held)}= of {name}, as a message holds one lock. "
                "Leave one of them out"
            )

    @cached_property
    def _default_zone(self) -> str:
        return readings.app_zone(self._app)

    def _trigger(self, schedule_id: str, spec: Mapping[str, Any]) -> Timetable:
        if len(kinds := [name for name in ("cron", "every", "at") if name in spec]) != 1:
            raise ValueError(f"give exactly one of cron, every and at, not {' and '.join(kinds) or 'none'}")
        zone = readings.read_zone(spec["timezone"]) if "timezone" in spec else None

        def moment(name: str) -> int:
            is_aware = getattr(spec[name], "tzinfo", None) is not None
            return readings.read_moment(name, spec[name], zone or ("UTC" if is_aware else self._default_zone))

        base: Cron | Interval | Once
        if "cron" in spec:
            dst = spec.get("dst", "once")
            base, zone = read_schedule(spec["cron"], schedule_id, zone, lambda: self._default_zone, dst)
        elif "every" in spec:
            base = interval(readings.read_duration("every", spec["every"]), schedule_id)
        else:
            base = Once(moment("at"))
        start, end = moment("start") if "start" in spec else 0, moment("end") if "end" in spec else NEVER
        jitter = readings.read_duration("jitter", spec.get("jitter", 0), may_be_zero=True)
        if end < start:
            raise ValueError("its end is before its start")
        if start and isinstance(base, Interval):
            base = Interval(base.every, start % base.every)
        if not (start or jitter or end != NEVER):
            return base
        if jitter > (gap := _longest_gap(base, start)):
            raise ValueError(f"its jitter must be no longer than the {short_duration(gap)} between its slots")
        return Adjusted(base, start, end, jitter, digest(schedule_id.encode()) if jitter else 0)

    def _call(self, name: str, spec: Mapping[str, Any]) -> tuple[list[Any], bool]:
        """Arguments, keywords and options as JSON data, and whether that needed kombu's type tags."""
        args, kwargs, options = spec.get("args", ()), spec.get("kwargs", {}), spec.get("options", {})
        if not isinstance(args, list | tuple):
            raise ValueError(f"args must be a list or a tuple, not a {type(args).__name__}")
        for label, value in (("kwargs", kwargs), ("options", options)):
            if not isinstance(value, Mapping) or not all(isinstance(key, str) for key in value):
                raise ValueError(f"{label} must be a dict with text for keys")
        if misplaced := _NOT_OPTIONS.intersection(options):
            raise ValueError(f"options must not hold {min(misplaced)!r}, which differs for each run")
        options = {option: _read_option(option, value) for option, value in options.items()}
        if queue := readings.read_text("queue", spec.get("queue")):
            options["queue"] = queue
        task = self._app.tasks.get(name)
        if hasattr(task, "to_wire"):
            args, kwargs = task.to_wire(args, kwargs)
        elif task is not None and task.typing:
            _check_arity(task, args, kwargs)
        return (
            _as_stored([list(args), dict(kwargs), options])
            if args or kwargs or options
            else ([[], {}, {}], False)
        )


def _refuse_unknown(spec: Mapping[str, Any]) -> None:
    for name in spec.keys() - _KEYS:
        close = get_close_matches(str(name), _KEYS, n=1)
        advice = f"Did you mean {close[0]!r}?" if close else f"It takes {', '.join(sorted(_KEYS))}"
        raise ValueError(f"{quoted(name)} is not an argument of upsert. {advice}")


def _slip_for(name: str, known: Collection[str]) -> str | None:
    return None if name in known else next(iter(get_close_matches(name, known, 1, SLIP_LIKENESS)), None)


def _read_option(name: str, value: Any) -> Any:
    if meant := _slip_for(name, _OPTIONS):
        raise ValueError(f"{quoted(name)} is not an option of apply_async. Did you mean {meant!r}?")
    if value is None:
        return None
    if name == "priority" and not (type(value) is int and 0 <= value <= 255):
        raise ValueError(f"priority must be a whole number from 0 to 255, not {quoted(value)}")
    if name == "headers" and not isinstance(value, Mapping):
        raise ValueError(f"headers must be a dict, not a {type(value).__name__}")
    if name == "expires" and isinstance(value, str | datetime):
        with suppress(ValueError):
            return datetime.fromisoformat(value) if isinstance(value, str) else value
    if name in _DURATIONS:
        seconds = readings.read_duration(name, value, may_be_zero=True) / SECOND
        return value if isinstance(value, int | float) else seconds
    return value.total_seconds() if isinstance(value, timedelta) else value


def _task_name(task: Any) -> str:
    if isinstance(task, dict):
        raise ValueError("task must be a task or its name. Give a signature's arguments as args and kwargs")
    name = task if isinstance(task, str) else getattr(task, "name", None)
    if not isinstance(name, str) or not (name := readings.read_text("task", name)):
        raise ValueError(f"task must be a task or its name, not {quoted(task)}")
    return name


def _check_arity(task: Any, args: Any, kwargs: Any) -> None:
    try:
        getattr(task, "__header__", lambda *_, **__: None)(*args, **kwargs)
    except TypeError as error:
        raise ValueError(str(error)) from None


def _as_stored(call: list[Any]) -> tuple[list[Any], bool]:
    try:
        text = kombu_json.dumps(call, allow_nan=False)
    except (TypeError, ValueError, RecursionError) as error:
        raise ValueError(f"its arguments and options must be JSON data: {error}") from None
    if len(text) > MAX_ARGUMENT_BYTES:
        raise ValueError(
            f"its arguments are over {MAX_ARGUMENT_BYTES // 2**20} MiB. Store the data elsewhere"
        )
    if not is_storable(plain := json.loads(text)):
        raise ValueError(f"its arguments must be valid Unicode, nested fewer than {MAX_STORED_DEPTH} deep")
    return plain, '"__type__"' in text


def _longest_gap(trigger: Timetable, since: int) -> int:
    longest, slot = 0, trigger.after(since)
    for _ in range(GAPS_SAMPLED):
        following = trigger.after(slot)
        longest, slot = max(longest, following - slot), following
    return longest or NEVER
