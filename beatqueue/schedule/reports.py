"""What is told of a run, and what each report changes."""

from collections.abc import Iterable
from contextlib import suppress
from enum import StrEnum
from typing import Annotated, Any

import msgspec

from beatqueue.schedule.names import storable

_SEQUENCE_BITS = 20
# What the columns hold. One report that a database rejected would hold up all behind it.
type _Big = Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]
type _Instant = Annotated[int, msgspec.Meta(ge=0, le=2**56)]
type _Small = Annotated[int, msgspec.Meta(ge=0, le=2**31 - 1)]
_TEXTS = ("worker", "error", "traceback", "result")


class RunState(StrEnum):
    CLAIMED = "claimed"
    SENT = "sent"
    RUNNING = "running"
    RETRYING = "retrying"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    TIMED_OUT = "timed_out"
    LOST = "lost"
    SKIPPED = "skipped"
    MISSED = "missed"


FAILURES = frozenset({RunState.FAILED, RunState.TIMED_OUT, RunState.LOST})
ENDED = FAILURES | {RunState.SUCCEEDED}
FINAL = ENDED | {RunState.SKIPPED, RunState.MISSED}


class Report(msgspec.Struct, omit_defaults=True, gc=False):
    """A stored format: add optional fields, and change none."""

    key: _Big
    slot: _Instant
    # None adds details, and leaves the state to someone who knows more.
    state: RunState | None
    at: _Instant
    manual: bool = False
    # Given only by the process that runs the task, whose word counts for most.
    attempt: _Small | None = None
    started_at: _Instant | None = None
    worker: str | None = None
    error: str | None = None
    traceback: str | None = None
    # JSON
    result: str | None = None
    log: list[str] | None = None
    # For a run that was sent: whether a worker will report on it.
    awaited: bool = False
    # Its place in the stream, if it came from there.
    serial: int | None = None


encode_report = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(Report).decode


def decode_reports(entries: Iterable[tuple[str, bytes]]) -> list[Report]:
    """One that cannot be read is left out. Its run is then found to be lost."""
    reports = []
    for entry_id, raw in entries:
        with suppress(ValueError):
            report = _decode(raw)
            milliseconds, sequence = map(int, entry_id.split("-"))
            report.serial = milliseconds << _SEQUENCE_BITS | sequence
            for name in _TEXTS if rb"\u0000" in raw else ():
                setattr(report, name, (text := getattr(report, name)) and storable(text))
            reports.append(report)
    return reports


def reported_at(serial: int) -> int:
    """By the broker's clock."""
    return (serial >> _SEQUENCE_BITS) * 1000


def changes_from(report: Report, run: Any) -> dict[str, Any]:
    """The columns that `report` sets in `run`, which has `state`, `reported`, `attempt` and so on."""
    if report.serial is not None and report.serial <= (run.reported or 0):
        return {}
    if run.state == RunState.MISSED and run.missed_through != run.slot:
        return {}  # the row stands for other slots too
    if report.state is RunState.SENT:
        if run.state not in (RunState.CLAIMED, RunState.MISSED):
            return {}
        return _in_state(report, awaited=report.awaited)
    if report.attempt is None:
        if run.state in FINAL:
            return {}
        return _in_state(report) | {"reason": report.error, "traceback": report.traceback}
    if report.attempt < (run.attempt or 0):
        return {}
    log = {"log": msgspec.json.encode(report.log).decode() if report.log else None}
    if report.state is None:
        return log
    details = {"reason": report.error, "traceback": report.traceback, "result": report.result, **log}
    whereabouts = {"attempt": report.attempt, "started_at": report.started_at, "worker": report.worker}
    return _in_state(report) | details | whereabouts


def _in_state(report: Report, awaited: bool = True) -> dict[str, Any]:
    is_final = report.state in FINAL
    return {
        "state": str(report.state),
        "resend_at": None,
        "missed_through": None,
        "awaited_since": report.at if awaited and not is_final else None,
        "finished_at": report.at if is_final else None,
        **({} if report.serial is None else {"reported": report.serial}),
    }
