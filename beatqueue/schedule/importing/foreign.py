"""Another scheduler's entries, and storing them as schedules."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any, Literal, NamedTuple

from celery.schedules import crontab

from beatqueue.schedule.api.schedules import Schedules
from beatqueue.schedule.api.specs import Specs
from beatqueue.schedule.refusals import reason_of

# A slot that the old scheduler has left unsent for longer is not one that fell during the switch.
LONGEST_SWITCH = timedelta(days=1)
# Celery adds it to every scheduler that needs it.
BUILT_IN = "celery.backend_cleanup"
_CRONTAB_FIELDS = ("minute", "hour", "day_of_week", "day_of_month", "month_of_year")


class Entry(NamedTuple):
    id: str
    paused: bool
    # Gives `last_run_at` and the arguments of `upsert`, or None for a one-off that has run. It may raise.
    read: Callable[[], dict[str, Any] | None]


@dataclass(frozen=True)
class Imported:
    id: str
    # "in code" and "exists" keep the definition that they have.
    action: Literal["create", "in code", "exists", "finished", "refused"]
    paused: bool
    reason: str | None = None


def import_entries(
    app: Any, entries: Iterable[Entry], dry_run: bool, by: str | None = None
) -> list[Imported]:
    """Safe to repeat. An entry that cannot be stored is told of, and stops no other."""
    with Schedules(app) as schedules:
        in_code = {schedule.id for schedule in schedules.declared()}
        stored = {schedule.id: schedule for schedule in schedules.all()}
        jobs, held, checker, results = [], [], Specs(app), []
        for entry in sorted(entries, key=lambda entry: entry.id):
            name = entry.id if entry.id in in_code else entry.id.strip()
            # A pause or a resume that was made here is the later word.
            paused = entry.paused and (name not in stored or stored[name].override is None)
            if name in in_code or name in stored:
                results.append(Imported(name, "in code" if name in in_code else "exists", paused))
            elif name != BUILT_IN:
                try:
                    if (spec := entry.read()) is not None:
                        last_run = spec.pop("last_run_at", None)
                        job = checker.job(spec | {"id": name, "enabled": not paused})
                        # So that a slot which fell since the old scheduler stopped is still sent.
                        job.last_run_at = last_run and max(last_run, datetime.now(UTC) - LONGEST_SWITCH)
                        jobs.append(job)
                        if paused:
                            held.append(spec | {"id": name})
                    results.append(Imported(name, "create" if spec else "finished", paused and bool(spec)))
                except Exception as error:
                    results.append(Imported(name, "refused", False, reason_of(error)))
        if not dry_run:
            # Disabled until its pause is stored, so that it cannot fire in between.
            schedules.store(jobs, by)
            for result in results:
                if result.paused:
                    schedules.pause(result.id, by=by)
            schedules.upsert_many(held, by=by)
    return results


def crontab_of(fields: Mapping[str, Any]) -> crontab:
    """Not a cron string, as in Celery's both the day of month and the weekday must match."""
    return crontab(**{name: fields[name] for name in _CRONTAB_FIELDS})


def interval_from(every: timedelta, last_run: datetime | None) -> dict[str, Any]:
    """It keeps the rhythm that it had."""
    return {"every": every, "start": last_run and last_run + every}
