"""`Schedules`, of which the command line and the admin API are thin views."""

import getpass
import socket
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from datetime import datetime
from typing import Any, Self, Unpack

from beatqueue.schedule.api import triggering
from beatqueue.schedule.api.access import Access
from beatqueue.schedule.api.last_known import LastKnown
from beatqueue.schedule.api.rows import Unstored, row_of, run_of, schedule_of, state_of
from beatqueue.schedule.api.specs import Spec, Specs
from beatqueue.schedule.clock import DAY, NEVER, SECOND, to_datetime
from beatqueue.schedule.errors import (
    BrokerAway,
    DatabaseAway,
    InvalidSchedule,
    UnknownSchedule,
    WrongDatabase,
)
from beatqueue.schedule.jobs import Job, decode_trigger
from beatqueue.schedule.names import RunId, storable, task_id
from beatqueue.schedule.pauses import copy_pauses
from beatqueue.schedule.readings import Moment, quoted, read_moment
from beatqueue.schedule.refusals import Refusal
from beatqueue.schedule.reports import RunState
from beatqueue.schedule.store import queries
from beatqueue.schedule.store.definitions import listing_of
from beatqueue.schedule.store.replicas import DEAD_AFTER
from beatqueue.schedule.store.steering import Steering
from beatqueue.schedule.timetables import coming
from beatqueue.schedule.triggers import Asked
from beatqueue.schedule.views import Change, Health, Page, Run, Schedule, State
from beatqueue.schedule.wording import zone_of

DEFAULT_WAIT_SECONDS = 60.0
MAX_HISTORY_LIMIT = 1000
MAX_PAGE_LIMIT = 10_000
MAX_SEARCH_WORDS = 10
FIRST_POLL_SECONDS, SLOWEST_POLL_SECONDS = 0.005, 0.1


class Schedules:
    """An app's schedules, from any process that has its settings. Safe to share between threads.

    While the database is away, reads give the last known state, marked as `degraded`, or raise
    `DatabaseAway` if nothing is known. Writes raise it. `by` names who makes a change, and defaults to
    the user and host of this process.
    """

    def __init__(self, app: Any) -> None:
        self._access = Access(app)
        self._last_known = LastKnown(self._access)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._access.close()

    def get(self, id: str) -> Schedule | None:
        row = self._find(id)
        return row and self._view(row)

    def __getitem__(self, id: str) -> Schedule:
        """As `get`, but raises `UnknownSchedule`, which tells of a refusal or a likely slip."""
        return self._view(self._require(id))

    def __contains__(self, id: str) -> bool:
        return self._find(id) is not None

    def __iter__(self) -> Iterator[Schedule]:
        return iter(self.all())

    def all(
        self,
        *,
        search: str | None = None,
        state: str | None = None,
        limit: int | None = None,
        offset: int = 0,
    ) -> Page[Schedule]:
        """By id. Each word of `search` must be in the id, name or task. `state` may also be "failing"."""
        words, state = _read_query(search, state, limit, offset)
        try:
            with self._access.reading() as connection:
                rows, total = queries.page(connection, self._access.namespace, words, state, limit, offset)
        except DatabaseAway as error:
            keys = self._last_known_keys(error, words, state)
            page = map(self._last_known.row, keys[offset:][:limit])
            return Page((self._view(row) for row in page if row), len(keys), degraded=True)
        self._last_known.remember(rows)
        return Page(map(self._view, rows), total)

    def counts(self) -> dict[str, int]:
        """How many are in each state, how many are "failing", and the "total"."""
        try:
            with self._access.reading() as connection:
                return queries.counts(connection, self._access.namespace)
        except DatabaseAway as error:
            rows = [row for row in map(self._last_known.row, self._last_known_keys(error, [], None)) if row]
        found = Counter(str(label) for row in rows for label in _labels(row))
        return {"total": len(rows), **{label: found[label] for label in queries.FILTERS}}

    def declared(
        self,
        *,
        search: str | None = None,
        state: str | None = None,
        limit: int | None = None,
        offset: int = 0,
    ) -> Page[Schedule]:
        """As `all`, of what this process's code declares. It needs no broker and no database."""
        words, state = _read_query(search, state, limit, offset)
        listed = sorted((listing_of(job), key) for key, job in self._access.code.jobs.items())
        keys = (key for listing, key in listed if all(word in listing for word in words))
        rows = [row_of(self._access.code.jobs[key], key) for key in keys]
        rows = [row for row in rows if state is None or state in _labels(row)]
        app, now = self._access.app, self._access.clock.now()
        return Page((schedule_of(row, app, now) for row in rows[offset:][:limit]), len(rows))

    def refused(self, *, declared: bool = False) -> Page[Refusal]:
        """What live schedulers have refused. With none, or with `declared`, what this process's code does."""
        access = self._access
        try:
            if declared:
                return Page(access.code.refusals)
            with access.reading() as connection:
                live = queries.live_replicas(connection, access.namespace, access.clock.now())
                broken = queries.broken_rows(connection, access.namespace)
        except DatabaseAway:
            return Page(access.code.refusals, degraded=True)
        in_code = (
            [one for replica in live for one in queries.refusals_of(replica)]
            if live
            else access.code.refusals
        )
        return Page(dict.fromkeys([*in_code, *broken]))

    def preview(self, id: str, count: int = 5) -> list[datetime]:
        """Its coming slots, paused or not, on its zone's clocks. Empty for a schedule that is asked."""
        row = self._require(id)
        if isinstance(trigger := decode_trigger(row.trigger), Asked) or row.next_slot == NEVER:
            return []
        slots = coming(trigger, self._access.clock.now(), count, zone_of(trigger) or "UTC")
        limit = self._view(row).limit
        return slots if limit is None else slots[: max(limit - (row.slots_taken or 0), 0)]

    def history(
        self, id: str, limit: int = 50, *, before: Moment | None = None, outcome: str | Iterable[str] = ()
    ) -> Page[Run]:
        """Its runs, newest first. For the next page, give the last one's `scheduled_at` as `before`."""
        _check_range("limit", limit, 1, MAX_HISTORY_LIMIT)
        wanted = [
            _one_of("outcome", one, RunState) for one in ([outcome] if isinstance(outcome, str) else outcome)
        ]
        until = NEVER if before is None else read_moment("before", before, "UTC")
        row = self._require(id)
        try:
            with self._access.reading() as connection:
                return Page(
                    run_of(run, row.id) for run in queries.history(connection, row.key, limit, until, wanted)
                )
        except DatabaseAway:
            if not (runs := self._last_known.runs(row.key)):
                raise
        runs = [run for run in runs if run.slot < until and (not wanted or run.state in wanted)]
        return Page((run_of(run, row.id, degraded=True) for run in runs[:limit]), degraded=True)

    def recent_outcomes(self, ids: Iterable[str], count: int = 20) -> dict[str, list[RunState]]:
        """For each schedule, how its latest runs ended, newest first."""
        _check_range("count", count, 1, MAX_HISTORY_LIMIT)
        keys = {schedule_id: self._access.key(storable(schedule_id)) for schedule_id in ids}
        try:
            with self._access.reading() as connection:
                states = {name: queries.outcomes(connection, key, count) for name, key in keys.items()}
        except DatabaseAway:
            states = {
                name: [run.state for run in self._last_known.runs(key)[:count]] for name, key in keys.items()
            }
        return {name: list(map(RunState, found)) for name, found in states.items()}

    def run(self, run_id: str) -> Run | None:
        """One run, by its id, which is also its task id."""
        if (wanted := RunId.parse(run_id.strip().lower())) is None:
            return None
        try:
            with self._access.reading() as connection:
                row = queries.run(connection, self._access.namespace, wanted.key, wanted.slot)
            return row and run_of(row, row.id)
        except DatabaseAway:
            owner = self._last_known.row(wanted.key)
            for run in self._last_known.runs(wanted.key):
                if owner and run.slot == wanted.slot:
                    return run_of(run, owner.id, degraded=True)
            raise

    def trigger(self, id: str, *, wait: float | bool = False, by: str | None = None) -> Run:
        """Run it now, also if it is paused. Its slots do not move.

        Raises `StillRunning` if it must not overlap and a run is unfinished. `wait` is as for `wait`.
        """
        row = self._require(id)
        job = triggering.job_to_trigger(self._access, row)
        sent = triggering.start_run(self._access, row.key, job, self._has_ended)
        run_id = task_id(sent.key, sent.slot, manual=True)
        with suppress(DatabaseAway):
            self.record_change("trigger", row.id, run_id, by=by)
        run = run_of(Unstored(schedule_key=sent.key, slot=sent.slot, manual=True, state=sent.state), row.id)
        return self.wait(run, DEFAULT_WAIT_SECONDS if wait is True else wait) if wait else run

    def wait(self, run: Run, timeout: float = DEFAULT_WAIT_SECONDS) -> Run:
        """The run once it has finished or, after `timeout` seconds, as it then is.

        On another transport than ours nothing is known past "sent", so it returns at once.
        """
        give_up_at, pause = time.monotonic() + timeout, FIRST_POLL_SECONDS
        while not run.finished and self._access.stream and (left := give_up_at - time.monotonic()) > 0:
            time.sleep(min(pause, left))
            pause = min(pause * 2, SLOWEST_POLL_SECONDS)
            with suppress(DatabaseAway):
                run = self.run(run.id) or run
        return run

    def pause(self, id: str, *, by: str | None = None) -> Schedule:
        """Stop it on all replicas, whatever its definition says, until `resume` or `reset`."""
        return self._override(id, False, by)

    def resume(self, id: str, *, by: str | None = None) -> Schedule:
        """Run it from its next slot, whatever its definition says, until `pause` or `reset`."""
        return self._override(id, True, by)

    def reset(self, id: str, *, by: str | None = None) -> Schedule:
        """Leave it to its definition's `enabled` again."""
        return self._override(id, None, by)

    def upsert(self, id: str, task: Any, *, by: str | None = None, **spec: Unpack[Spec]) -> Schedule:
        """Create a schedule, or replace its definition. Its pause, history and counters stay.

        `task` is a task or its name. `Spec` lists the other arguments. An unchanged upsert writes nothing.
        """
        self.upsert_many([{"id": id, "task": task, **spec}], by=by)
        return self._view(self._require(id))

    def upsert_many(self, specs: Iterable[Mapping[str, Any]], *, by: str | None = None) -> int:
        """Each is a dict of `upsert`'s arguments. All are stored or none. Returns how many changed."""
        self._access.import_tasks()
        return self.store(map(Specs(self._access.app).job, specs), by)

    def store(self, checked: Iterable[Job], by: str | None) -> int:
        """The second half of `upsert_many`, for beatqueue's own importers."""
        jobs: dict[int, Job] = {}
        for job in checked:
            if jobs.setdefault(self._access.key(job.id), job) is not job:
                raise InvalidSchedule(f"The id {job.id!r} is given twice.")
        with self._access.database() as database:
            remembered_from = self._access.clock.now() - int(self._access.settings.history_days * DAY)
            return self._steering(database, by).upsert(jobs, remembered_from)

    def remove(self, id: str, *, by: str | None = None) -> bool:
        """Remove one that `upsert` made. False if there is none."""
        if (row := self._find(id)) is None:
            return False
        with self._access.database() as database:
            removed = self._steering(database, by).remove(row.id)
        self._last_known.forget(row.key)
        return removed

    def changes(self, id: str | None = None, *, limit: int = 50, offset: int = 0) -> list[Change]:
        """Who changed what, newest first: everything, or one schedule."""
        _check_range("limit", limit, 1, MAX_HISTORY_LIMIT)
        _check_range("offset", offset, 0, 2**31)
        key = None if id is None else self._access.key(storable(id))
        with self._access.reading() as connection:
            rows = queries.recorded_changes(connection, self._access.namespace, key, limit, offset)
        return [Change(to_datetime(row.at), row.actor, row.action, row.target, row.detail) for row in rows]

    def record_change(
        self, action: str, target: str, detail: str | None = None, *, by: str | None = None
    ) -> None:
        """Add to `changes` something that was done elsewhere, such as purging a queue."""
        with self._access.database() as database:
            self._steering(database, by).record(action, target, detail)

    def health(self) -> Health:
        """It raises nothing for an outage: that is what it tells of."""
        access, live, lag, problem = self._access, [], None, None
        access.look_at_broker()
        try:
            with access.reading() as connection:
                now = access.clock.now()
                live = [row.name for row in queries.live_replicas(connection, access.namespace, now)]
                lag = (now - (queries.oldest_due(connection, access.namespace, now) or now)) / SECOND
        except (DatabaseAway, WrongDatabase) as error:
            problem = str(error)
        record = access.record
        is_turning = record.now - record.alive_at < DEAD_AFTER if record else bool(live)
        return Health(
            database_problem=problem,
            broker_problem=access.broker_problem,
            has_live_scheduler=is_turning and bool(live or problem),
            schedulers=live,
            lag_seconds=lag,
        )

    def _find(self, id: str) -> Any:
        """The row, or its last known state. A name from `beat_schedule` may have spaces around it."""
        if not isinstance(id, str):
            raise InvalidSchedule(f"An id must be text, not {quoted(id)}.")
        names = list(dict.fromkeys((storable(id), storable(id.strip()))))
        keys = list(map(self._access.key, names))
        try:
            row = self._stored(keys) or (any(map(self._access.introduce, names)) and self._stored(keys))
        except DatabaseAway:
            if row := next(filter(None, map(self._last_known.row, keys)), None):
                return row
            raise
        if row:
            self._last_known.remember([row])
        return row or None

    def _stored(self, keys: list[int]) -> Any:
        with self._access.reading() as connection:
            return next(filter(None, (queries.schedule(connection, key) for key in keys)), None)

    def _require(self, id: str) -> Any:
        if row := self._find(id):
            return row
        for refusal in self.refused():
            if refusal.id == id.strip():
                raise UnknownSchedule(str(refusal))
        close = self.all(search=id.strip()[:100].replace("_", " ").replace("-", " "), limit=1)
        hint = f"Did you mean {close[0].id!r}?" if close else "`beatqueue schedules list` shows them all."
        raise UnknownSchedule(f"There is no schedule {quoted(id)}. {hint}")

    def _view(self, row: Any) -> Schedule:
        self._access.import_tasks()
        return schedule_of(row, self._access.app, self._access.clock.now(), isinstance(row, Unstored))

    def _last_known_keys(self, error: DatabaseAway, words: list[str], state: str | None) -> list[int]:
        if not (keys := self._last_known.keys(words)) and not self._last_known.keys([]):
            raise error
        return [key for key in keys if not state or state in _labels(self._last_known.row(key))]

    def _override(self, id: str, enabled: bool | None, by: str | None) -> Schedule:
        access, row = self._access, self._require(id)
        with access.database() as database:
            self._steering(database, by).override(row.id, enabled)
            # Schedulers would do so within a second, unless the database went first.
            with suppress(BrokerAway, DatabaseAway), access.using_broker():
                if access.broker.server is not None:
                    copy_pauses(database, access.broker.server, access.namespace, access.clock.now())
        return self._view(self._require(row.id))

    def _steering(self, database: Any, by: str | None) -> Steering:
        return Steering(database, self._access.namespace, by or _this_user(), self._access.clock.now())

    def _has_ended(self, run_id: str) -> bool:
        with suppress(DatabaseAway):
            return bool((run := self.run(run_id)) and run.finished)
        return False


def _labels(row: Any) -> list[State | str]:
    return [state_of(row, row.refusal), *([queries.FAILING] if row.failing_since else [])]


def _read_query(
    search: str | None, state: str | None, limit: int | None, offset: int
) -> tuple[list[str], str | None]:
    _check_range("limit", 0 if limit is None else limit, 0, MAX_PAGE_LIMIT)
    _check_range("offset", offset, 0, 2**31)
    words = storable(search or "").casefold().split()[:MAX_SEARCH_WORDS]
    return words, _one_of("state", state, queries.FILTERS) if state else None


def _check_range(name: str, value: object, least: int, most: int) -> None:
    if type(value) is not int or not least <= value <= most:
        raise ValueError(f"{name} must be a whole number from {least} to {most}, not {quoted(value)}")


def _one_of(name: str, value: str, choices: Iterable[str]) -> str:
    if (word := "_".join(str(value).lower().replace("-", " ").split())) not in list(choices):
        raise ValueError(f"{name} must be one of {', '.join(choices)}, not {quoted(value)}")
    return word


def _this_user() -> str:
    try:
        return f"{getpass.getuser()}@{socket.gethostname()}"
    except OSError:
        return socket.gethostname()
