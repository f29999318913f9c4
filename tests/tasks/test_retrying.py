"""Which exceptions are retried, how often, and after how long."""

import pytest
from celery import Task, signals
from celery.exceptions import Ignore, Reject
from hypothesis import given
from hypothesis import strategies as st

from beatqueue import PayloadError, task
from beatqueue.tasks.errors import PermanentError
from beatqueue.tasks.retrying import backoff_seconds


class Patient(Task):
    max_retries = 4
    default_retry_delay = 30


class Picky(Task):
    autoretry_for = (OSError,)
    retry_backoff = 50
    retry_kwargs = {"max_retries": 1}  # noqa: RUF012


@pytest.fixture
def waits(eager):
    """The countdown of each retry. An eager task is retried at once."""
    waits = []

    def note(reason, **_):
        waits.append(reason.when)

    signals.task_retry.connect(note)
    yield waits
    signals.task_retry.disconnect(note)


def fail_with(error, **options):
    @task(**options)
    def fail():
        raise error

    return fail.delay()


def test_by_default_a_task_runs_three_times_after_waits_that_double_from_a_second(waits):
    assert isinstance(fail_with(KeyError()).result, KeyError)
    first, second = waits
    assert 1 <= first <= 1.25
    assert 2 <= second <= 2.5


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"attempts": 1}, []),
        ({"attempts": 5, "backoff": 10, "retry_backoff_max": 50}, [10, 20, 40, 50]),
        ({"backoff": "5s"}, [5, 10]),
        ({"backoff": 0}, [0, 0]),
        ({"backoff": 3600}, [3600, 3600]),
        ({"max_retries": 1}, [1]),
        ({"retry_backoff": 3}, [3, 6]),
        ({"default_retry_delay": 7}, [7, 7]),
        ({"retry_kwargs": {"max_retries": 1, "countdown": 9}}, [9]),
        ({"autoretry_for": (OSError,)}, [1, 2]),
        ({"autoretry_for": (KeyError,)}, []),
        ({"autoretry_for": ()}, []),
        ({"dont_autoretry_for": (OSError,)}, []),
        ({"base": Patient}, [30] * 4),
        ({"base": Patient, "attempts": 2, "backoff": 5}, [5]),
        ({"base": Picky}, [50]),
        ({"base": Picky, "attempts": 3, "backoff": 5}, [5, 10]),
    ],
)
def test_options_win_over_the_base_class_and_that_over_the_defaults(waits, options, expected):
    assert isinstance(fail_with(OSError(), retry_jitter=False, **options).result, OSError)
    assert waits == expected


@pytest.mark.parametrize("options", [{}, {"autoretry_for": (Exception,)}])
@pytest.mark.parametrize(
    ("error", "state"),
    [
        (PermanentError(), "FAILURE"),
        (PayloadError(), "FAILURE"),
        (Ignore(), "IGNORED"),
        (Reject(), "REJECTED"),
    ],
)
def test_a_final_exception_is_never_retried(waits, options, error, state):
    assert fail_with(error, **options).state == state
    assert waits == []


def test_a_task_that_retries_itself_is_not_retried_again_when_it_gives_up(waits):
    @task(bind=True, attempts=5)
    def poll(self):
        self.retry(exc=OSError(), max_retries=1, countdown=4)

    assert isinstance(poll.delay().result, OSError)
    assert waits == [4]


def test_a_retry_gets_the_arguments_as_they_were_sent(eager):
    seen = []

    @task(attempts=2)
    def drain(work: dict):
        seen.append(work["jobs"].pop())
        raise OSError

    drain.delay({"jobs": [1, 2]})
    assert seen == [2, 2]


def test_with_eager_propagates_the_caller_sees_the_last_error_and_not_a_retry(eager):
    eager.conf.task_eager_propagates = True
    runs = []

    @task
    def fail():
        runs.append(1)
        raise KeyError

    with pytest.raises(KeyError):
        fail.delay()
    assert len(runs) == 3


@given(st.integers(0, 10**6), st.floats(0, 600))
def test_a_wait_is_capped_and_otherwise_never_shorter_than_asked(retries, first):
    wait = backoff_seconds(retries, first, 600, jitter=True)
    assert min(first * 2 ** min(retries, 30), 480) - 0.001 <= wait <= 600


def test_waits_still_differ_at_the_cap():
    assert len({backoff_seconds(50, 1, 600, jitter=True) for _ in range(20)}) > 10
