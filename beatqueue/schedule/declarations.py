"""The jobs that this process's code declares."""

import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime, timedelta
from types import MappingProxyType
from typing import Any

from celery import schedules
from celery.backends.base import DisabledBackend
from celery.beat import ScheduleEntry, Scheduler
from celery.utils.time import maybe_make_aware

from beatqueue.schedule.celery_schedules import to_trigger
from beatqueue.schedule.clock import SECOND, monotonic
from beatqueue.schedule.crons.registry import crons_of
from beatqueue.schedule.jobs import Job, decode_job, fingerprint
from beatqueue.schedule.names import digest, schedule_key, storable
from beatqueue.schedule.refusals import Refusal, reason_of
from beatqueue.schedule.triggers import Asked

ENTRY_KEYS = {"task", "schedule", "args", "kwargs", "options", "relative"}
ALLOWED_KEYS = ENTRY_KEYS | {"name", "app", "last_run_at", "total_run_count"}
_NOTHING: Mapping[str, Any] = MappingProxyType({})
# An unnamed entry is named by its arguments' repr, and an address in that differs between replicas.
_ADDRESS = re.compile(r" at 0x[0-9a-f]+(?=>)")


class Declarations:
    """An entry that cannot run is refused alone, and its reason is kept in `refusals`."""

    def __init__(
        self,
        app: Any,
        namespace: str,
        entries: Mapping[Any, Any],
        last_runs: Mapping[str, datetime] = _NOTHING,
    ) -> None:
        """`entries` are those of `beat_schedule`, and `last_runs` what stock beat remembers of them."""
        self.made_at = monotonic()
        self.jobs: dict[int, Job] = {}
        self._app = app
        self._cron_deadline = app.conf.beat_cron_starting_deadline
        crons = crons_of(app)
        self.refusals = crons.refusals()
        for name, entry in list(entries.items()):
            schedule_id = storable(_ADDRESS.sub("", str(name)))
            while (key := schedule_key(namespace, schedule_id)) in self.jobs:
                schedule_id += "+"
            try:
                job = self.jobs[key] = self._read(schedule_id, entry)
                job.last_run_at = last_runs.get(name) or job.last_run_at
            except Exception as error:
                self.refusals.append(Refusal(schedule_id, reason_of(error)))
        for job in crons.jobs():
            if self.jobs.setdefault(schedule_key(namespace, job.id), job) is not job:
                self.refusals.append(Refusal(job.id, "an entry of beat_schedule has its id. Give it another"))
        declared = sorted((key, job.fingerprint) for key, job in self.jobs.items())
        self.digest = digest(repr((declared, sorted(map(str, self.refusals)))).encode())

    def job_to_claim(self, row: Any) -> Job | None:
        """The job of a due schedule, or None if another replica is better placed to send it.

        A task's queue and options live in code, so a replica keeps off entries and tasks that it lacks.
        """
        own = self.jobs.get(row.key)
        if own is not None and own.fingerprint == row.fingerprint:
            return own
        if row.fingerprint is None:
            return decode_job(row.id, row.trigger, row.definition)
        if own is None or (stored := self.job_to_resend(row)) is None or isinstance(stored.trigger, Asked):
            return None
        return stored if stored.task == own.task or stored.task in self._app.tasks else None

    def job_to_resend(self, row: Any) -> Job | None:
        """The job of a claim whose replica is gone, or None if this one cannot build its message."""
        own = self.jobs.get(row.key)
        if own is not None and own.fingerprint == row.fingerprint:
            return own
        try:
            return decode_job(row.id, row.trigger, row.definition)
        except ValueError, LookupError:
            return None

    def _read(self, schedule_id: str, entry: Any) -> Job:
        fields = _fields(entry)
        schedule = self._schedule(fields)
        job = Job(
            schedule_id,
            to_trigger(schedule, schedule_id),
            _task_name(fields.get("task")),
            _arguments(fields.get("args")),
            _mapping(fields, "kwargs"),
            _mapping(fields, "options"),
        )
        if isinstance(job.trigger, Asked):
            job.schedule = schedule
        elif isinstance(schedule, schedules.crontab) and self._cron_deadline is not None:
            job.catch_up = int(float(self._cron_deadline) * SECOND)
        if isinstance(last_run_at := fields.get("last_run_at"), datetime):
            job.last_run_at = maybe_make_aware(last_run_at)
        job.fingerprint = fingerprint(job)
        return job

    def _schedule(self, fields: Mapping[str, Any]) -> Any:
        value = fields.get("schedule")
        if not isinstance(value, int | float | timedelta) and not callable(getattr(value, "is_due", None)):
            raise TypeError(
                "its 'schedule' must be a number of seconds, a timedelta, a crontab or an object "
                f"with is_due(), not {value!r}"
            )
        return schedules.maybe_schedule(value, fields.get("relative", False), app=self._app)


def _fields(entry: Any) -> Mapping[str, Any]:
    if isinstance(entry, ScheduleEntry):
        return dict(vars(entry))
    if not isinstance(entry, Mapping):
        raise TypeError(f"it must be a dict with 'task' and 'schedule', not a {type(entry).__name__}")
    if unknown := entry.keys() - ALLOWED_KEYS:
        raise ValueError(
            f"it has the unknown key {min(map(repr, unknown))}. The keys are "
            f"{', '.join(sorted(ENTRY_KEYS))}; arguments of apply_async belong in 'options'"
        )
    return entry


def _task_name(task: Any) -> str:
    if not isinstance(task, str) or not task:
        raise TypeError(f"its 'task' must be the name of a task, not {task!r}")
    return str.__str__(task)


def _arguments(args: Any) -> tuple[Any, ...]:
    try:
        return tuple(args or ())
    except TypeError:
        raise TypeError(f"its 'args' must be a list or a tuple, not a {type(args).__name__}") from None


def _mapping(fields: Mapping[str, Any], name: str) -> Mapping[str, Any]:
    value = fields.get(name) or _NOTHING
    if not isinstance(value, Mapping):
        raise TypeError(f"its {name!r} must be a dict, not a {type(value).__name__}")
    return value


def declared_by(app: Any, namespace: str) -> Declarations:
    """As a scheduler would find them, for a process that is not one. It needs no broker and no database."""
    import_tasks(app)
    entries = dict(app.conf.beat_schedule or {})
    # It makes the result backend, whose package or secret this process may lack.
    with suppress(Exception):
        entries |= default_entries(app, entries)
    return Declarations(app, namespace, entries)


def default_entries(app: Any, entries: Mapping[Any, Any]) -> dict[str, Any]:
    """Those that stock beat adds, which is `celery.backend_cleanup`, unless there is no backend to clean."""
    stock = Scheduler(app, lazy=True, schedule={})
    if not isinstance(app.backend, DisabledBackend):
        stock.install_default_entries(entries)
    return dict(stock.schedule)


def import_tasks(app: Any) -> None:
    app.loader.import_default_modules()
    crons_of(app)
