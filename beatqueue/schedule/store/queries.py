"""What `Schedules` reads. Each query is a look-up or a range in an index."""

from collections.abc import Iterable
from typing import Any

import msgspec
from sqlalchemy import ColumnElement, Connection, bindparam, func, select, union_all

from beatqueue.schedule.clock import NEVER
from beatqueue.schedule.refusals import Refusal
from beatqueue.schedule.store.replicas import is_live
from beatqueue.schedule.store.tables import changes, replicas, runs, schedules
from beatqueue.schedule.views import State

FAILING = "failing"

_column = schedules.c
_is_stopped = _column.next_slot.is_(None)
_is_sound = _column.refusal.is_(None)
_is_at_rest = _column.running_slot.is_(None)
_is_enabled = func.coalesce(_column.override, _column.enabled)
# As `rows.state_of` decides, but in terms that an index serves.
_IN_STATE: dict[str, ColumnElement[bool]] = {
    State.RUNNING: _column.running_slot.is_not(None),
    State.REFUSED: _is_stopped & ~_is_sound & _is_at_rest,
    State.PAUSED: _is_stopped & _is_sound & _is_at_rest & _column.override.is_(False),
    State.DISABLED: _is_stopped & _is_sound & _is_at_rest & _column.override.is_(None) & ~_column.enabled,
    State.FINISHED: (_column.next_slot == NEVER) & _is_at_rest,
    State.IDLE: _is_sound & _is_at_rest & _is_enabled & _column.next_slot.is_distinct_from(NEVER),
    FAILING: _column.failing_since.is_not(None),
}
FILTERS = tuple(map(str, _IN_STATE))
_OF_SCHEDULE = runs.c.schedule_key == bindparam("key")
_OUTCOMES = select(runs.c.state).where(_OF_SCHEDULE).order_by(runs.c.slot.desc()).limit(bindparam("count"))


def schedule(connection: Connection, key: int) -> Any:
    return connection.execute(
        select(schedules).where(_column.key == key, _column.retired_at.is_(None))
    ).first()


def page(
    connection: Connection,
    namespace: str,
    words: Iterable[str],
    state: str | None,
    limit: int | None,
    offset: int,
) -> tuple[list[Any], int]:
    """The rows of one page, by id, and how many there are on all pages."""
    conditions = _conditions(namespace, state)
    if state == State.IDLE and connection.dialect.name == "sqlite":
        # The same rows, found in indexes alone. SQLite would look up each row, at ten times the cost.
        others = (
            select(_column.key).where(*_conditions(namespace, other)) for other in State if other != state
        )
        conditions = [*_conditions(namespace, None), _column.key.not_in(union_all(*others))]
    conditions += (_column.listing.contains(word, autoescape=True) for word in words)
    # With a rare state, its own index is the quicker way, and the expression keeps the planner on it.
    order = _column.listing if state in (None, State.IDLE) else _column.listing + ""
    if limit is None:
        rows = connection.execute(select(schedules).where(*conditions).order_by(order).offset(offset)).all()
    else:
        keys = select(_column.key).where(*conditions).order_by(order).limit(limit).offset(offset)
        found = select(schedules).where(_column.key.in_(connection.scalars(keys).all()))
        rows = connection.execute(found.order_by(_column.listing)).all()
    if (limit is None or len(rows) < limit) and (rows or not offset):
        return list(rows), offset + len(rows)
    return list(rows), _count(connection, conditions)


def counts(connection: Connection, namespace: str) -> dict[str, int]:
    rare = [state for state in FILTERS if state != State.IDLE]
    found = {state: _count(connection, _conditions(namespace, state)) for state in rare}
    total = _count(connection, _conditions(namespace, None))
    return {"total": total, State.IDLE.value: total - sum(found.values()) + found[FAILING], **found}


def oldest_due(connection: Connection, namespace: str, now: int) -> int | None:
    query = select(func.min(_column.next_slot)).where(
        _column.namespace == namespace, _column.next_slot <= now
    )
    slot: int | None = connection.scalar(query)
    return slot


def history(connection: Connection, key: int, limit: int, before: int | None, states: list[str]) -> list[Any]:
    query = select(runs).where(_OF_SCHEDULE, runs.c.slot < (before or NEVER))
    query = query.where(runs.c.state.in_(states)) if states else query
    return list(connection.execute(query.order_by(runs.c.slot.desc()).limit(limit), {"key": key}))


def run(connection: Connection, namespace: str, key: int, slot: int) -> Any:
    query = select(runs, _column.id).join(schedules, _column.key == runs.c.schedule_key)
    query = query.where(_OF_SCHEDULE, runs.c.slot == slot, _column.namespace == namespace)
    return connection.execute(query, {"key": key}).first()


def outcomes(connection: Connection, key: int, count: int) -> list[str]:
    return list(connection.scalars(_OUTCOMES, {"key": key, "count": count}))


def live_replicas(connection: Connection, namespace: str, now: int) -> list[Any]:
    return list(connection.execute(select(replicas).where(is_live(namespace, now)).order_by(replicas.c.name)))


def refusals_of(replica: Any) -> list[Refusal]:
    return msgspec.json.decode(replica.refusals or "[]", type=list[Refusal])


def broken_rows(connection: Connection, namespace: str) -> list[Refusal]:
    query = select(_column.id, _column.refusal).where(_column.namespace == namespace, _is_stopped, ~_is_sound)
    return [Refusal(row.id, f"its row cannot be read: {row.refusal}") for row in connection.execute(query)]


def recorded_changes(connection: Connection, namespace: str, key: int | None, limit: int, offset: int) -> Any:
    query = select(changes).where(
        changes.c.namespace == namespace if key is None else changes.c.target_key == key
    )
    newest_first = query.order_by(changes.c.at.desc(), changes.c.number.desc())
    return connection.execute(newest_first.limit(limit).offset(offset)).all()


def _conditions(namespace: str, state: str | None) -> list[ColumnElement[bool]]:
    if state is None:
        return [_column.namespace == namespace, _column.listing.is_not(None)]
    return [_column.namespace == namespace, _column.retired_at.is_(None), _IN_STATE[state]]


def _count(connection: Connection, conditions: list[ColumnElement[bool]]) -> int:
    return connection.execute(select(func.count()).select_from(schedules).where(*conditions)).scalar_one()
