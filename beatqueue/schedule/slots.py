"""Which of a schedule's passed slots to send. Pure: the time is an argument."""

from typing import NamedTuple

from beatqueue.schedule.clock import SECOND
from beatqueue.schedule.triggers import Timetable

# Slots that are no later than this are late, not missed: a busy moment or a lost replica costs none.
MERELY_LATE = 2 * SECOND
MAX_MERELY_LATE_SLOTS = 100


class Plan(NamedTuple):
    send: tuple[int, ...]
    missed: tuple[int, int] | None  # the first and the last of an unbroken series
    next_slot: int


def plan(trigger: Timetable, first: int, now: int, catch_up: int | None, backlog: int = 1) -> Plan:
    """Decide on the slots from `first` to `now`.

    Of missed slots the latest `backlog` are sent, unless they are older than `catch_up`.
    """
    if now - first <= MERELY_LATE:
        late, slot = list[int](), first
        while slot <= now and len(late) < MAX_MERELY_LATE_SLOTS:
            late.append(slot)
            slot = trigger.after(slot)
        return Plan(tuple(late), None, slot)
    oldest = 0 if catch_up is None else now - max(catch_up, MERELY_LATE)
    send: list[int] = []
    last: int | None = latest(trigger, first, now)
    while last is not None and last >= oldest and len(send) < backlog:
        send.append(last)
        last = None if last == first else latest(trigger, first, last - 1)
    return Plan(tuple(reversed(send)), None if last is None else (first, last), trigger.after(now))


def latest(trigger: Timetable, known: int, limit: int) -> int:
    """The last slot at or before `limit`, by bisection from a `known` one: an outage may span millions."""
    upper = limit
    while (following := trigger.after(known)) <= limit:
        middle = (known + upper) // 2
        if (slot := trigger.after(middle)) <= limit:
            known = slot
        else:
            known, upper = following, middle
    return known
