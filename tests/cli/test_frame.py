import json
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import pytest

from beatqueue.cli.text import show_duration
from beatqueue.cli.times import parse_moment
from beatqueue.durations import parse_duration
from beatqueue.masking import masked_text
from beatqueue.testing.process import free_port
from tests.support.cli import spawn

NOW = datetime(2030, 1, 31, 12, tzinfo=UTC)


def test_the_app_is_found_as_celery_finds_it(tmp_path, valkey):
    package = tmp_path / "site" / "store"
    package.mkdir(parents=True)
    (package / "__init__.py").write_text("print('Loading')")
    source = f"from celery import Celery\njobs = Celery(broker={valkey.url!r})"
    (package / "celery.py").write_text(source + "\njobs.conf.task_default_queue = 'jobs'")

    found = spawn(tmp_path, "--workdir", "site", "queues", "list", "--json", env={"CELERY_APP": "store"})
    bare = spawn(tmp_path, "-b", valkey.url, "queues", "list", "--json")

    assert [row["queue"] for row in json.loads(found.stdout)] == ["jobs"]
    assert [row["queue"] for row in json.loads(bare.stdout)] == ["celery"]


@pytest.mark.parametrize(
    ("source", "app", "message"),
    [
        ("", "shoop", "There is no module 'shoop'"),
        ("", "shop", "No Celery app was found in 'shop'"),
        ("app = 7", "shop", "not a Celery app"),
        ("import absent", "shop", "No module named 'absent'"),
        ("raise OSError('redis://u:hunter2@db\\nfailed')", "shop", "OSError: redis://u:***@db failed"),
    ],
)
def test_an_app_that_cannot_be_loaded_is_one_line(tmp_path, source, app, message):
    (tmp_path / "shop.py").write_text(source)

    (line,) = spawn(tmp_path, "-A", app, "doctor", exits=1).stderr.splitlines()

    assert message in line


def test_a_server_that_is_away_is_one_line_without_the_password(tmp_path):
    url = f"redis://:hunter2@127.0.0.1:{free_port()}/0"

    (line,) = spawn(tmp_path, "-b", url, "dead", "list", exits=1).stderr.splitlines()

    assert line.startswith("Error: Cannot reach redis://:***@127.0.0.1")


def test_slips_on_the_command_line_are_explained(tmp_path):
    assert "Did you mean 'queues'" in spawn(tmp_path, "queue", "list", exits=2).stderr
    assert "-A goes before the command" in spawn(tmp_path, "doctor", "-A", "shop", exits=2).stderr
    assert "Name the app with -A" in spawn(tmp_path, "doctor", exits=2).stderr


def test_commands_on_queues_load_no_database_library():
    source = "import sys, beatqueue.cli.commands.dead, beatqueue.queues.queues; print(*sys.modules)"

    loaded = subprocess.check_output([sys.executable, "-c", source], text=True).split()

    assert not {"sqlalchemy", "pydantic"} & set(loaded)


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("0", 0),
        ("90s", 90),
        (" 1H30M ", 5400),
        ("1.5 hours", 5400),
        ("a day, and 2 min", 86520),
        ("250ms", 0.25),
    ],
)
def test_durations_are_read_as_people_type_them(text, seconds):
    assert parse_duration(text) == timedelta(seconds=seconds)


@pytest.mark.parametrize(
    "text", ["", "7", "1h30", "-5m", "2 months", "1,5h", "1e3s", "9" * 30 + "d", "1" * 200]
)
def test_a_duration_that_is_unclear_is_refused(text):
    with pytest.raises(ValueError, match="duration"):
        parse_duration(text)


@pytest.mark.parametrize(
    ("text", "hours"),
    [
        ("now", 0),
        ("2h", -2),
        ("2 Hours Ago", -2),
        ("in 1d", 24),
        ("2030-01-31 14:00 utc", 2),
        ("2030-01-31t14:00+01:00", 1),
    ],
)
def test_times_are_read_as_people_type_them(text, hours):
    assert parse_moment(text, NOW, -1) == NOW + timedelta(hours=hours)


@pytest.mark.parametrize("text", ["7", "01/02/2030", "2030-02-30", "999999 weeks"])
def test_a_time_that_is_unclear_is_refused(text):
    with pytest.raises(ValueError, match="is not a time"):
        parse_moment(text, NOW, -1)


@pytest.mark.parametrize(("seconds", "text"), [(0, "0s"), (0.25, "250ms"), (3661, "1h 1m"), (86401, "1d")])
def test_a_duration_is_shown_in_its_two_largest_units(seconds, text):
    assert show_duration(timedelta(seconds=seconds)) == text


def test_passwords_are_taken_out_of_urls():
    text = "redis://:a@b/c@host/0 and unix:///s?db=1&password=x failed"

    assert masked_text(text) == "redis://:***@host/0 and unix:///s?db=1&password=*** failed"
