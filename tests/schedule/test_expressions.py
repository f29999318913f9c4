from datetime import UTC, datetime, timedelta
from itertools import pairwise
from zoneinfo import ZoneInfo, available_timezones

import pytest
from celery import Celery
from celery.schedules import crontab
from croniter import croniter
from hypothesis import given
from hypothesis import strategies as st

from beatqueue import next_runs
from beatqueue.schedule.expressions import parse_cron
from beatqueue.schedule.wording import expression_of, in_words

FRIDAY = datetime(2027, 1, 1, tzinfo=UTC)


def shown(schedule, count=3, after=FRIDAY, **options):
    slots = next_runs(schedule, after=after, count=count, **options)
    return ", ".join(f"{slot.astimezone(UTC):%m-%d %H:%M}" for slot in slots)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("0 18 * * 7", "01-03 18:00, 01-10 18:00, 01-17 18:00"),
        (" 0  9 * *\tMON\n", "01-04 09:00, 01-11 09:00, 01-18 09:00"),
        ("0 9 * * Sunday, Thurs", "01-03 09:00, 01-07 09:00, 01-10 09:00"),
        ("0 22-1 * * mon-fri", "01-01 01:00, 01-01 22:00, 01-01 23:00"),
        ("0 9 * * sat-mon", "01-02 09:00, 01-03 09:00, 01-04 09:00"),
        ("0 9 * * 6-7", "01-02 09:00, 01-03 09:00, 01-09 09:00"),
        ("0 5-5 * * *", "01-01 05:00, 01-02 05:00, 01-03 05:00"),
        ("5/25 00 * * *", "01-01 00:05, 01-01 00:30, 01-01 00:55"),
        ("@daily", "01-02 00:00, 01-03 00:00, 01-04 00:00"),
        ("@Weekly", "01-03 00:00, 01-10 00:00, 01-17 00:00"),
        ("@every 1h30m", "01-01 01:30, 01-01 03:00, 01-01 04:30"),
        ("CRON_TZ=America/Bogota 52 8 * * 2,5", "01-01 13:52, 01-05 13:52, 01-08 13:52"),
        ("TZ=asia/tokyo @daily", "01-01 15:00, 01-02 15:00, 01-03 15:00"),
        ("0 9 ? * 1", "01-04 09:00, 01-11 09:00, 01-18 09:00"),
        ("0 0 L * *", "01-31 00:00, 02-28 00:00, 03-31 00:00"),
        ("0 0 L-1,15 * *", "01-15 00:00, 01-30 00:00, 02-15 00:00"),
        ("0 0 LW * *", "01-29 00:00, 02-26 00:00, 03-31 00:00"),
        ("0 0 1W may,aug,sep *", "05-03 00:00, 08-02 00:00, 09-01 00:00"),
        ("0 2 * * 1#2", "01-11 02:00, 02-08 02:00, 03-08 02:00"),
        ("0 2 * * friL", "01-29 02:00, 02-26 02:00, 03-26 02:00"),
        ("0 0 5 * mon", "01-04 00:00, 01-05 00:00, 01-11 00:00"),
        ("0 0 */2 * mon", "01-11 00:00, 01-25 00:00, 02-01 00:00"),
        ("0 0 31 2 mon", "02-01 00:00, 02-08 00:00, 02-15 00:00"),
        ("0 0 29 2 *", "02-29 00:00, 02-29 00:00, 02-29 00:00"),
    ],
)
def test_a_cron_string_means_what_its_author_meant(text, expected):
    assert shown(text) == expected


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("0 0 9 * * *", "6 fields, which is ambiguous"),
        ("0 9 * *", "needs five fields"),
        ("", "needs five fields"),
        ("H H/12 * * *", "minute is H"),
        ("*/0 * * * *", "minute has the step '0'"),
        ("*/90 * * * *", "@every 90m"),
        ("60 9 * * *", "minute '60'"),
        ("0 24 * * *", "hour '24'"),
        ("0 ² * * *", "hour '²'"),
        ("0 0 0 * *", "day of month '0'"),
        ("0 0 * 13 *", "month '13'"),
        ("0 0 * * monkey", "day of week 'monkey'"),
        ("0 0 * * 1#6", "#1 to #5"),
        ("1,,2 0 * * *", "minute ''"),
        ("0 0 31 2 *", "never run"),
        ("0 0 */20 * 1#2", "never run"),
        ("@reboot", "the nicknames are"),
        ("@every 5", "Give it a unit"),
        ("@every 0s", "longer than zero"),
        ("CRON_TZ=Lisbon 0 0 * * *", "Did you mean 'Europe/Lisbon'"),
        ("0," * 10**6, "longer than 1000"),
        (5, "must be a cron string"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_cron_string_is_refused_with_the_reason(text, reason):
    with pytest.raises(ValueError, match=reason):
        next_runs(text)


def test_two_different_zones_are_refused():
    with pytest.raises(ValueError, match="Give only one"):
        next_runs("CRON_TZ=Asia/Tokyo 0 0 * * *", timezone="UTC")


@given(st.text("0123456789*/-,#?LW mon@", max_size=24))
def test_any_text_gives_slots_or_a_value_error(text):
    try:
        slots = next_runs(f"{text} * *", after=FRIDAY, count=2)
    except ValueError as error:
        assert "is not a valid schedule" in str(error)
    else:
        assert FRIDAY < slots[0] < slots[1]


@pytest.mark.parametrize(
    ("text", "zone", "after", "dst", "expected"),
    [
        ("0 * * * *", "America/New_York", "2027-11-07T04:30Z", "once", "11-07 05:00, 11-07 06:00"),
        ("30 2 * * *", "Europe/Paris", "2027-03-27T12:00Z", "once", "03-28 01:00, 03-29 00:30"),
        ("30 2 * * *", "Europe/Paris", "2027-10-30T12:00Z", "once", "10-31 00:30, 11-01 01:30"),
        ("30 2 * * *", "Europe/Paris", "2027-03-27T12:00Z", "wall", "03-29 00:30, 03-30 00:30"),
        ("30 2 * * *", "Europe/Paris", "2027-10-30T12:00Z", "wall", "10-31 00:30, 10-31 01:30"),
    ],
)
def test_changes_of_the_clocks(text, zone, after, dst, expected):
    assert shown(text, 2, datetime.fromisoformat(after), timezone=zone, dst=dst) == expected


def test_slots_show_the_zones_time_and_compare_as_instants():
    first, second = next_runs("0 * * * *", timezone="America/New_York", after="2027-11-07 00:30", count=2)
    assert (first.hour, second.hour, second - first) == (1, 1, timedelta(hours=1))
    assert second == datetime(2027, 11, 7, 6, tzinfo=UTC)


def test_a_crontab_needs_both_its_days_and_takes_its_apps_zone():
    app = Celery(set_as_current=False)
    app.conf.timezone = "Europe/Paris"
    first_saturday = crontab(minute=0, hour=22, day_of_month="1-7", day_of_week="sat", app=app)
    assert shown(first_saturday, 2) == "01-02 21:00, 02-06 21:00"


def field(low, high):
    numbers = st.integers(low, high)
    spans = st.lists(numbers, min_size=2, max_size=2, unique=True).map(
        lambda pair: "{}-{}".format(*sorted(pair))
    )
    return st.just("*") | st.lists(numbers.map(str) | spans, min_size=1, max_size=2).map(",".join)


minutes = field(0, 59) | st.integers(2, 30).map("*/{}".format)
expressions = st.tuples(minutes, field(0, 23), field(1, 28), field(1, 12), field(0, 5)).map(" ".join)


@given(expressions, st.integers(0, 10**8))
def test_slots_in_utc_agree_with_croniter(text, seconds):
    oracle = croniter(text, after := FRIDAY + timedelta(seconds=seconds))
    assert next_runs(text, after=after, count=4) == [oracle.get_next(datetime) for _ in range(4)]


@given(expressions)
def test_a_trigger_written_out_has_the_same_slots(text):
    assert shown(expression_of(parse_cron(text, "UTC")), 6) == shown(text, 6)


def test_in_every_zone_fixed_times_run_once_and_wall_times_as_the_clock_shows_them():
    quarter = timedelta(minutes=15)
    weeks = [FRIDAY + timedelta(weeks=number) for number in range(53)]
    for name in sorted(available_timezones() - {"localtime"}):
        zone = ZoneInfo(name)
        changes = [
            a for a, b in pairwise(weeks) if a.astimezone(zone).utcoffset() != b.astimezone(zone).utcoffset()
        ]
        for start in changes or weeks[:1]:
            instants = [start + step * quarter for step in range(7 * 96 + 1 if changes else 97)]
            clock = [instant.astimezone(zone).replace(tzinfo=None) for instant in instants]
            wall, once, furthest = [], [], clock[0]
            for instant, showing in zip(instants[1:], clock[1:], strict=True):
                passed = [furthest + step * quarter for step in range(1, (showing - furthest) // quarter + 1)]
                furthest = max(furthest, showing)
                wall += [instant] * (showing.minute == 30 and showing.hour in (0, 2))
                once += [instant] * any(time.minute == 30 and time.hour in (0, 2) for time in passed)
            for dst, expected in (("wall", wall), ("once", once)):
                assert (
                    next_runs("30 0,2 * * *", timezone=name, after=start, count=len(expected), dst=dst)
                    == expected
                )


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("*/5 * * * *", "Every 5 minutes"),
        ("0 3 L * *", "At 03:00, on the last day of the month"),
        ("0 3 1 * mon", "At 03:00, on day 1 of the month, and also on Monday"),
    ],
)
def test_a_trigger_in_words(text, words):
    assert in_words(parse_cron(text, "UTC")) == words
