"""How `beatqueue schedules` shows schedules and runs."""

import json
from collections.abc import Sequence
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from beatqueue.cli.output import note, print_fields, print_table
from beatqueue.cli.text import show

if TYPE_CHECKING:
    from beatqueue.schedule.views import Run, Schedule


def note_if_degraded(answer: Any) -> None:
    if answer.degraded:
        note("The database is away. This is the last known state, and may be incomplete.")


def print_schedules(schedules: Sequence[Schedule]) -> None:
    headings = ["id", "schedule", "timezone", "state", "next run", "last run", "runs", "failures", "outcome"]
    rows = (
        (
            *(one.id, one.schedule, one.timezone, one.state, one.next_run_at, one.last_run_at),
            *(one.total_runs, one.total_failures, _outcome(one)),
        )
        for one in schedules
    )
    print_table(headings, rows, "No schedules.")


def _outcome(one: Schedule) -> str | None:
    return (one.last_error if one.last_outcome == "failed" else None) or one.last_outcome


def print_schedule(one: Schedule) -> None:
    steered = f" by {one.overridden_by} at {show(one.overridden_at)}" if one.overridden_at else ""
    print_fields(
        {
            "id": one.id,
            "name": None if one.name == one.id else one.name,
            "description": one.description,
            "source": one.source,
            "task": one.task,
            "args": _as_json(one.args or None),
            "kwargs": _as_json(one.kwargs or None),
            "options": _as_json(one.options or None),
            "schedule": f"{one.schedule} ({one.in_words})",
            "timezone": one.timezone,
            "start": one.start,
            "end": one.end,
            "limit": one.limit,
            "jitter": _duration(one.jitter_seconds),
            "timeout": _duration(one.timeout_seconds),
            "catch-up": one.catch_up,
            "overlap": "allowed" if one.overlap else "skipped",
            "state": one.state,
            "override": None if one.override is None else ("resumed" if one.override else "paused") + steered,
            "refusal": one.refusal,
            "next run": one.next_run_at,
            "last run": one.last_run_at,
            "last outcome": one.last_outcome,
            "last duration": _duration(one.last_duration_ms, 1000),
            "last error": one.last_error,
            "runs": one.total_runs,
            "failures": one.total_failures,
        }
    )


def print_runs(runs: Sequence[Run]) -> None:
    rows = (
        (run.id, run.scheduled_at, run.outcome, _duration(run.duration_ms, 1000), run.manual, _gist(run))
        for run in runs
    )
    print_table(["run", "slot", "outcome", "took", "manual", "result or error"], rows, "No runs.")


def print_run(run: Run) -> None:
    print_fields(
        {
            "run": run.id,
            "schedule": run.job_id,
            "triggered" if run.manual else "slot": run.scheduled_at,
            "missed through": run.missed_through,
            "outcome": run.outcome,
            "attempt": run.attempt,
            "worker": run.worker,
            "started": run.started_at,
            "took": _duration(run.duration_ms, 1000),
            "result": _as_json(run.result),
            "error": run.traceback or run.error,
            "log": "\n".join(run.logs),
        }
    )


def _gist(run: Run) -> str | None:
    if run.missed_through and run.missed_through != run.scheduled_at:
        return f"and every slot through {show(run.missed_through)}"
    return run.error or _as_json(run.result)


def _duration(amount: float | None, per_second: int = 1) -> timedelta | None:
    return None if amount is None else timedelta(seconds=amount / per_second)


def _as_json(value: Any) -> str | None:
    return None if value is None else json.dumps(value, ensure_ascii=False)
