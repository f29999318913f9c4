"""`@cron` and `beatqueue_crons_dir`, with no broker and no database."""

import logging
import math
import subprocess
import sys
import textwrap

import pytest
from celery import Celery

from beatqueue import CronContext, cron
from beatqueue.masking import masked_text
from beatqueue.schedule.worker.run_log import MAX_BYTES, RunLog

pytestmark = pytest.mark.usefixtures("isolated")
IMPORT = "from beatqueue import cron\n"


@pytest.fixture
def declared(open_schedules):
    def declared(**settings):
        app = Celery("shop", set_as_current=False)
        app.conf.update(settings)
        schedules = open_schedules(app)
        refused = {one.id: one.reason for one in schedules.refused(declared=True)}
        return {one.id: one for one in schedules.declared()}, refused

    return declared


def test_a_job_has_safe_defaults_and_stays_a_function(declared):
    @cron("0  3 * * *")
    def expire_trials(ctx):
        """End the trials
        that are over.

        Details."""
        return ctx.job_id

    job = declared(timezone="Europe/Lisbon")[0]["expire_trials"]
    assert (job.schedule, job.timezone, job.description) == (
        "0 3 * * *",
        "Europe/Lisbon",
        "End the trials that are over.",
    )
    assert (job.source, job.timeout_seconds, job.overlap, job.catch_up) == ("cron", 300, False, "off")
    assert expire_trials(CronContext("test")) == "test"


def test_each_bad_job_is_refused_with_its_reason_and_the_rest_stand(declared):
    bad = {
        "never run": {"schedule": "0 0 31 2 *"},
        "Did you mean 'Europe/Lisbon'": {"timezone": "Europe/Lisboa"},
        "not 0": {"timeout": 0},
        "not -1": {"timeout": -1},
        "not nan": {"timeout": math.nan},
        "not -inf": {"timeout": -math.inf},
        "attempts must be": {"attempts": 0},
        "dst must be": {"dst": "twice"},
        "overlap must be": {"overlap": "queue"},
    }
    for number, options in enumerate(bad.values()):
        cron(**{"schedule": "@daily", "id": str(number), **options})(lambda: None)
    cron("@daily", id="arguments")(lambda ctx, more: None)
    cron("@daily", id="good", timeout=math.inf, enabled="false", timezone=" europe/lisbon")(lambda: None)
    jobs, refused = declared()
    assert [(job.id, job.timeout_seconds, job.state) for job in jobs.values()] == [("good", None, "disabled")]
    assert [reason for number, reason in enumerate(bad) if reason not in refused[str(number)]] == []
    assert "one argument" in refused["arguments"]


def test_one_id_from_two_places_is_refused(declared):
    cron("@daily", id="twice")(lambda: 1)
    cron("@hourly", id="twice")(lambda: 2)
    cron("@hourly", id="entry")(lambda: 3)
    jobs, refused = declared(beat_schedule={"entry": {"task": "work", "schedule": 5}})
    assert [job.source for job in jobs.values()] == ["beat_schedule"]
    assert refused["twice"].count("test_declaring_crons.py:") == 2
    assert "beat_schedule has its id" in refused["entry"]


def test_a_missing_schedule_is_an_error_at_import():
    with pytest.raises(TypeError, match="needs a schedule"):
        cron(lambda: None)


def test_files_are_named_by_their_stems_and_one_that_fails_is_skipped_whole(declared, tmp_path):
    job = IMPORT + "@cron('@daily')\ndef run(ctx): ...\n"
    files = {
        "health-check.py": "from ._shared import NAME\n" + job,
        "_shared.py": "NAME = 1",
        "billing/v1.2.py": job,
        "early.py": "from . import late\n" + job,
        "late.py": job,
        "half.py": job + "import os\nos.environ['NO_SUCH_SECRET']",
        "exits.py": "raise SystemExit(3)",
        "syntax.py": "def (",
        "notes.txt": "def (",
    }
    for name, source in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(source)
    jobs, refused = declared(beatqueue_crons_dir=str(tmp_path))
    assert list(jobs) == ["early", "health-check", "late", "v1.2"]
    assert list(refused) == ["exits.py", "half.py", "syntax.py"]
    assert refused["half.py"] == "KeyError: 'NO_SUCH_SECRET' (line 5)"
    assert "no directory" in declared(beatqueue_crons_dir=tmp_path / "typo")[1][str(tmp_path / "typo")]


def test_declaring_and_a_workers_part_load_no_sqlalchemy():
    code = IMPORT + textwrap.dedent("""
        import sys, celery, beatqueue.schedule.worker.activation
        cron("@daily", id="a")(lambda: None)
        sys.exit("cron.a" not in celery.Celery().tasks or "sqlalchemy" in sys.modules)
    """)
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_a_logged_line_reaches_the_server_as_one_line_without_secrets(caplog):
    caplog.set_level(logging.INFO)
    user = {"name": "ada", "apiKey": "k1", "nested": [{"Password": "k2"}], "tokens_used": 5}
    CronContext("job").log("a\nb", user, {"sql": "SELECT ?", "params": ["k3"]})
    [record] = caplog.records
    assert record.cron == "job"
    assert record.message == (
        r'[job] a\nb {"name": "ada", "apiKey": "***", "nested": [{"Password": "***"}], "tokens_used": 5} '
        '{"sql": "SELECT ?", "params": "***"}'
    )


@pytest.mark.parametrize(
    "text",
    [
        "postgresql://shop:hunter2@db/shop",
        "redis://:hunter2@db",
        "login(user='ada', password='a hunter2')",
        '{"access_token": "hunter2"}',
        "Authorization: Bearer hunter2",
        "GET /x?api_key=hunter2&page=2",
        "[SQL: SELECT ?]\n[parameters: ('hunter2', [1])]",
        "[generated in 0.00012s] ('hunter2',)",
        '{"password":   "hunter2"}',
        "SECRET_KEY_BASE=hunter2",
        "api_keys = ['a', 'hunter2']",
        "[('user', 'ada'), ('db_password', 'hunter2')]",
        "redis://:a@b/hunter2@db/0",
    ],
)
def test_secrets_in_text_are_masked(text):
    assert "hunter2" not in masked_text(text)
    assert "***" in masked_text(text)


@pytest.mark.parametrize(
    "values",
    [
        *([{key: "hunter2"}] for key in ("SECRET_KEY_BASE", "passwords", "api_keys", "tokens")),
        ["password", "hunter2"],
        ["new API key:", "hunter2"],
        [[("password", "hunter2")]],
        ["SELECT 1 WHERE a = %s", ("hunter2",)],
        [("update users set a = :a", {"a": "hunter2"})],
    ],
)
def test_a_secret_is_masked_however_it_is_logged(caplog, values):
    caplog.set_level(logging.INFO)
    CronContext("job").log("kept", "http://db:80/@ada", *values)
    assert "kept http://db:80/@ada" in caplog.text and "***" in caplog.text
    assert "hunter2" not in caplog.text


def test_a_runs_log_is_bounded_in_bytes_too():
    log = RunLog()
    for _ in range(5):
        log.add("é" * 20_000)
    assert (len("".join(log.lines[:-1]).encode()), log.lines[-1]) == (MAX_BYTES, "... 3 more lines")
