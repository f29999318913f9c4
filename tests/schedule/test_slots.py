from datetime import UTC, datetime, timedelta
from itertools import pairwise
from zoneinfo import ZoneInfo, available_timezones

import pytest
from celery import Celery
from celery.schedules import crontab, maybe_schedule
from hypothesis import given, settings
from hypothesis import strategies as st

from beatqueue.schedule.celery_schedules import to_trigger
from beatqueue.schedule.clock import DAY, HOUR, MINUTE, SECOND, to_datetime, to_instant
from beatqueue.schedule.jobs import decode_trigger, encode_trigger
from beatqueue.schedule.names import schedule_key, task_id
from beatqueue.schedule.slots import MERELY_LATE, plan
from beatqueue.schedule.triggers import Cron, Interval, Midnights

YEAR_2027 = to_instant(datetime(2027, 1, 1, tzinfo=UTC))
ODD_ZONES = ["Australia/Lord_Howe", "America/Santiago", "Antarctica/Troll", "Europe/Dublin", "America/Nuuk"]


def at(text):
    return to_instant(datetime.fromisoformat(text))


def trigger_of(schedule, timezone="UTC", name="job", relative=False):
    app = Celery(set_as_current=False)
    app.conf.timezone = timezone
    return to_trigger(maybe_schedule(schedule, relative, app), name)


def between(trigger, start, end):
    slots = []
    while (start := trigger.after(start)) <= end:
        slots.append(start)
    return slots


def some(values, **size):
    return st.none() | st.sets(st.sampled_from(values), min_size=1, **size).map(lambda s: tuple(sorted(s)))


zones = st.sampled_from(ODD_ZONES) | st.sampled_from(sorted(available_timezones()))
instants = st.integers(YEAR_2027, YEAR_2027 + 365 * DAY)
crons = st.builds(
    Cron, zones, some(range(60)), some(range(24)), some(range(1, 29)), some(range(1, 13)), some(range(7))
)
intervals = st.builds(Interval, st.integers(SECOND // 10, 40 * DAY), st.integers(0, DAY))
triggers = crons | intervals | st.builds(Midnights, zones, st.integers(1, 40), st.integers(0, 40))


def clock_changes(zone):
    days = range(YEAR_2027, YEAR_2027 + 365 * DAY, DAY)
    offsets = [(day, to_datetime(day).astimezone(ZoneInfo(zone)).utcoffset()) for day in days]
    return [day for (day, offset), (_, following) in pairwise(offsets) if offset != following]


def watch_the_clock(cron, start, end):
    """An oracle that shares no logic with the trigger: look at the zone's clock every minute."""

    def shows(instant):
        return to_datetime(instant).astimezone(ZoneInfo(cron.zone)).replace(tzinfo=None)

    def matches(wall):
        wanted = (cron.minutes, cron.hours, cron.weekdays)
        shown = (wall.minute, wall.hour, int(wall.strftime("%w")))
        return all(values is None or value in values for value, values in zip(shown, wanted, strict=True))

    furthest = shows(start)
    for instant in range(start + MINUTE, end + 1, MINUTE):
        newly_reached = []
        while furthest < shows(instant):
            furthest += timedelta(minutes=1)
            newly_reached.append(furthest)
        if any(map(matches, [shows(instant)] if cron.hours is None else newly_reached)):
            yield instant


@settings(max_examples=60)
@given(zones, some(range(60), max_size=4), some([0, 1, 2, 3, 4, 23]), some(range(7)), st.data())
def test_cron_slots_agree_with_watching_the_clock_as_it_changes(zone, minutes, hours, weekdays, data):
    cron = Cron(zone, minutes, hours, weekdays=weekdays)
    start = data.draw(st.sampled_from(clock_changes(zone) or [YEAR_2027])) - 6 * HOUR
    expected = list(watch_the_clock(cron, start, start + 36 * HOUR))
    assert between(cron, start, start + 36 * HOUR) == expected
    for instant in range(start + 1, max(expected, default=start), 17 * MINUTE):
        assert cron.after(instant) == next(slot for slot in expected if slot > instant)


@given(crons, instants)
def test_cron_slots_in_utc_are_those_of_celerys_crontab(cron, instant):
    now = to_datetime(instant)
    fields = (cron.minutes, cron.hours, cron.weekdays, cron.days, cron.months)
    fields = [set(values) if values else "*" for values in fields]
    stock = crontab(*fields, nowfun=lambda: now, app=Celery(set_as_current=False))
    assert to_datetime(trigger_of(crontab(*fields)).after(instant)) == now + stock.remaining_estimate(now)


@given(triggers, instants, st.floats(0, 1))
def test_the_next_slot_is_the_same_whenever_it_is_asked_for(trigger, instant, share):
    slot = trigger.after(instant)
    assert slot > instant
    assert trigger.after(instant + int((slot - 1 - instant) * share)) == slot


@given(triggers)
def test_a_trigger_is_the_same_once_stored(trigger):
    assert decode_trigger(encode_trigger(trigger)) == trigger


@given(triggers, instants, st.integers(0, 30), st.floats(0, 1), st.none() | st.integers(0, DAY))
def test_every_passed_slot_is_either_sent_or_missed(trigger, start, extra, share, catch_up):
    passed = [trigger.after(start)]
    for _ in range(extra):
        passed.append(trigger.after(passed[-1]))
    coming = trigger.after(passed[-1])
    now = passed[-1] + int((coming - 1 - passed[-1]) * share)

    decided = plan(trigger, passed[0], now, catch_up)

    missed = [slot for slot in passed if decided.missed and decided.missed[0] <= slot <= decided.missed[1]]
    assert [*missed, *decided.send] == passed
    assert decided.next_slot == coming
    if now - passed[0] <= MERELY_LATE:
        assert not missed
    else:
        in_time = catch_up is None or now - passed[-1] <= max(catch_up, MERELY_LATE)
        assert decided.send == ((passed[-1],) if in_time else ())


def test_years_of_missed_slots_are_not_walked_one_by_one():
    now = YEAR_2027 + 3000 * DAY
    assert plan(Interval(1000), YEAR_2027, now + 1, None) == ((now,), (YEAR_2027, now - 1000), now + 1000)


@pytest.mark.parametrize(
    ("schedule", "zone", "start", "hours", "expected"),
    [
        (crontab(0), "America/New_York", "2027-11-07T04:30Z", 2, ["2027-11-07T05:00Z", "2027-11-07T06:00Z"]),
        (crontab(30, 2), "Europe/Paris", "2027-03-27T22:00Z", 24, ["2027-03-28T01:00Z"]),
        (crontab(30, 2), "Europe/Paris", "2027-10-30T22:00Z", 24, ["2027-10-31T00:30Z"]),
        (crontab(0, 22, "sat", "1-7"), "UTC", "2027-01-01T00:00Z", 31 * 24, ["2027-01-02T22:00Z"]),
        (crontab(0, 0, "*", 29, 2), "UTC", "2027-01-01T00:00Z", 1000 * 24, ["2028-02-29T00:00Z"]),
    ],
)
def test_known_hard_cases(schedule, zone, start, hours, expected):
    assert between(trigger_of(schedule, zone), at(start), at(start) + hours * HOUR) == list(map(at, expected))


@pytest.mark.parametrize("fields", [{"days": (31,), "months": (2, 4)}, {"minutes": ()}, {"hours": (24,)}])
def test_a_cron_that_could_never_fire_is_refused(fields):
    with pytest.raises(ValueError, match=r"never run|must be one or more"):
        Cron("UTC", **fields)


def test_intervals_of_one_length_are_spread_by_their_ids():
    first_slots = {trigger_of(3600, name=f"job{number}").after(YEAR_2027) // MINUTE for number in range(50)}
    assert len(first_slots) > 25


@pytest.mark.parametrize(
    ("every", "form", "shown", "step"),
    [
        (90, "%S.%f", "00.000000", MINUTE),
        (7200, "%M:%S", "00:00", 2 * HOUR),
        (172_800, "%X", "00:00:00", 2 * DAY),
    ],
)
def test_a_relative_interval_falls_on_whole_units_of_the_apps_clock(every, form, shown, step):
    trigger = trigger_of(every, "Asia/Kolkata", relative=True)
    slot = trigger.after(YEAR_2027)
    assert to_datetime(slot).astimezone(ZoneInfo("Asia/Kolkata")).strftime(form) == shown
    assert trigger.after(slot) - slot == step


def test_keys_phases_and_task_ids_stay_the_same_across_releases():
    key = schedule_key("shop", "job")
    assert (key, trigger_of(60).phase, task_id(key, YEAR_2027)) == (
        4509446152392673159,
        13565074,
        "7d298ac4-5e3c-80f0-be0c-c7eda4684000",
    )
