import pytest
from hypothesis import given
from hypothesis import strategies as st

from beatqueue.telemetry.errors import safe_message


@pytest.mark.parametrize(
    ("message", "args", "kwargs", "shown"),
    [
        ("The bank is slow", [17, "ana"], {}, "The bank is slow"),
        ("No order 17 in shard 170", [], {"order": 17}, "No order *** in shard 170"),
        ("Bad address ANA@example.com", [{"to": ["ana@example.com"]}], {}, "Bad address ***@***.***"),
        ("input_value='abcdefg...stuvwx'", ["abcdefghijklmnopqrstuvwx"], {}, "input_value='***...***'"),
        ("No file /tmp/xhunter2x", ["hunter2"], {}, "No file /tmp/***"),
        ("Not 'a\\nbc'", ["a\nbc"], {}, "Not '***\\***'"),
        ("Refused: api_key=abc", [], {}, "Refused: api_key=***"),
        ("Too many to search", [list(range(20_000))], {}, "***"),
    ],
)
def test_a_message_keeps_only_what_is_neither_secret_nor_an_argument(message, args, kwargs, shown):
    assert safe_message(ValueError(message), (args, kwargs)) == shown


@given(st.text(st.characters(categories=("L", "Nd")), min_size=1), st.sampled_from(["{}", "{!r}", "[{}.]"]))
def test_a_quoted_argument_never_shows(value, form):
    assert value not in safe_message(ValueError(form.format(value)), ([[value]], {}))


def test_an_exception_that_cannot_be_shown_is_masked():
    class Odd(Exception):
        def __str__(self):
            raise RuntimeError

    assert safe_message(Odd(), ((), {})) == "***"
