"""From stored rows to what `Schedules` answers with."""

import inspect
import json
from annotationlib import Format
from datetime import datetime
from functools import lru_cache
from types import SimpleNamespace
from typing import Any

from beatqueue.masking import MASK, masked
from beatqueue.schedule.clock import NEVER, SECOND, to_datetime
from beatqueue.schedule.jobs import (
    Definition,
    Job,
    decode_definition,
    decode_trigger,
    encode_definition,
    encode_trigger,
)
from beatqueue.schedule.names import task_id
from beatqueue.schedule.readings import ON_TIME
from beatqueue.schedule.reports import ENDED, FINAL, RunState
from beatqueue.schedule.triggers import Adjusted, Asked, Trigger
from beatqueue.schedule.views import Run, Schedule, State
from beatqueue.schedule.wording import expression_of, in_words, short_duration, zone_of


class Unstored(SimpleNamespace):
    """Stands for a row of which little is known. Each column that was not given is null."""

    def __getattr__(self, name: str) -> Any:
        return None


def row_of(job: Job, key: int) -> Unstored:
    texts = {"trigger": encode_trigger(job.trigger), "definition": encode_definition(job)}
    return Unstored(key=key, id=job.id, fingerprint=job.fingerprint, enabled=job.traits.enabled, **texts)


def schedule_of(row: Any, app: Any, now: int, degraded: bool = False) -> Schedule:
    refusal = row.refusal
    try:
        trigger, stored = decode_trigger(row.trigger), decode_definition(row.definition)
    except (ValueError, LookupError) as error:
        trigger, stored, refusal = Asked("unreadable", 0), Definition(""), refusal or str(error)
    traits = stored.traits
    enabled = bool(row.enabled if row.override is None else row.override)
    next_slot = _next_slot(row, trigger, now, degraded) if enabled and refusal is None else None
    adjusted = trigger if isinstance(trigger, Adjusted) else None
    args, kwargs = _masked_call(app, stored)
    return Schedule(
        id=row.id,
        name=traits.name or row.id,
        description=traits.description,
        source="cron" if traits.is_cron_job else "runtime" if row.fingerprint is None else "beat_schedule",
        task=stored.task,
        args=args,
        kwargs=kwargs,
        options=masked(stored.options),
        schedule=traits.expression or expression_of(trigger),
        in_words=in_words(trigger),
        timezone=zone_of(trigger),
        start=moment(adjusted.start) if adjusted else None,
        end=moment(adjusted.end) if adjusted else None,
        limit=traits.limit,
        jitter_seconds=adjusted.jitter / SECOND if adjusted and adjusted.jitter else None,
        timeout_seconds=traits.timeout_seconds,
        catch_up=_catch_up(stored),
        overlap=traits.overlap,
        enabled=enabled,
        state=state_of(row, refusal),
        override=row.override,
        overridden_by=row.overridden_by,
        overridden_at=moment(row.overridden_at),
        next_run_at=moment(next_slot),
        last_run_at=moment(row.latest_at),
        last_outcome=row.latest_state and RunState(row.latest_state),
        last_duration_ms=None if row.latest_duration is None else row.latest_duration / 1000,
        last_error=row.latest_error,
        failing_since=moment(row.failing_since),
        total_runs=row.total_runs,
        total_failures=row.total_failures,
        refusal=refusal,
        degraded=degraded,
    )


def state_of(row: Any, refusal: str | None) -> State:
    if row.running_slot is not None:
        return State.RUNNING
    if refusal is not None:
        return State.REFUSED
    if row.override is False:
        return State.PAUSED
    if row.override is None and not row.enabled:
        return State.DISABLED
    return State.FINISHED if row.next_slot == NEVER else State.IDLE


def run_of(row: Any, schedule_id: str, degraded: bool = False) -> Run:
    state = RunState(row.state)
    has_run = row.started_at is not None and row.finished_at is not None
    return Run(
        id=task_id(row.schedule_key, row.slot, bool(row.manual)),
        job_id=schedule_id,
        scheduled_at=to_datetime(row.slot),
        manual=bool(row.manual),
        outcome=state,
        success=state is RunState.SUCCEEDED if state in ENDED else None,
        finished=state in FINAL,
        attempt=row.attempt,
        started_at=moment(row.started_at),
        finished_at=moment(row.finished_at),
        duration_ms=max(row.finished_at - row.started_at, 0) / 1000 if has_run else None,
        worker=row.worker,
        error=row.reason,
        traceback=row.traceback,
        result=json.loads(row.result or "null"),
        logs=json.loads(row.log or "[]"),
        missed_through=moment(row.missed_through),
        degraded=degraded,
    )


def moment(instant: int | None) -> datetime | None:
    return to_datetime(instant) if instant and instant < NEVER else None


def _next_slot(row: Any, trigger: Trigger, now: int, degraded: bool) -> int | None:
    """For a schedule that is asked, when it is asked next."""
    known: int | None = row.owed_from or row.next_slot
    if isinstance(trigger, Asked) or (known is not None and not (degraded and known < now)):
        return known
    return trigger.after(now)


def _catch_up(stored: Definition) -> str:
    if stored.traits.backlog > 1:
        return f"all:{stored.traits.backlog}"
    if stored.catch_up is None:
        return "latest"
    return "off" if stored.catch_up == ON_TIME else short_duration(stored.catch_up) or "0s"


def _masked_call(app: Any, stored: Definition) -> tuple[list[Any], dict[str, Any]]:
    """A positional argument is masked by the name of its parameter, and any by a secret type."""
    args, kwargs = stored.args, stored.kwargs
    if not (args or kwargs):
        return [], {}
    task = app.tasks.get(stored.task)
    if schema := getattr(task, "beatqueue_schema", None):
        shown, kwargs = schema.sent.masked(args, kwargs, MASK)
        args = list(shown)
    names = [*(_parameter_names(task) if task is not None and args else ()), *[""] * len(args)]
    return [masked({name: value})[name] for name, value in zip(names, args, strict=False)], masked(kwargs)


@lru_cache(maxsize=1024)
def _parameter_names(task: Any) -> tuple[str, ...]:
    return tuple(inspect.signature(task.run, annotation_format=Format.FORWARDREF).parameters)
