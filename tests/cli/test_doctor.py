import json
import tempfile

import pytest

from beatqueue.testing.valkey import Valkey
from tests.support.cli import run, run_json, spawn


def found(level, **options):
    findings = [finding for finding in run_json("doctor", **options) if finding["level"] == level]
    assert level == "ok" or all(finding["fix"] for finding in findings)
    return " ".join(f"{finding['text']} {finding['fix']}" for finding in findings)


def test_a_sound_setup_passes_and_is_left_untouched(project, valkey):
    project.define("", beat_scheduler="beatqueue:Scheduler")
    valkey.client.config_set("maxmemory", "1gb")

    assert {finding["level"] for finding in run_json("doctor")} == {"ok"}
    assert "AOF is on" in run("doctor").stdout
    assert valkey.client.dbsize() == 0


def test_an_app_that_has_not_switched_is_told_how_to(project):
    project.define("", broker_transport=None, broker_transport_options={"visibility_timeout": 9000})

    notes = found("note")

    assert 'broker_transport = "beatqueue:Transport"' in notes
    assert 'beat_scheduler = "beatqueue:Scheduler"' in notes
    assert "['visibility_timeout'] will not matter" in notes


@pytest.mark.parametrize(
    ("config", "level", "fix"),
    [
        ({"maxmemory-policy": "allkeys-lru", "maxmemory": "1gb"}, "risk", "maxmemory-policy noeviction"),
        ({"maxmemory-policy": "volatile-lru", "maxmemory": "1gb"}, "warning", "maxmemory-policy noeviction"),
        ({"appendonly": "no"}, "risk", "CONFIG SET appendonly yes"),
        ({"maxmemory": "1"}, "risk", "CONFIG SET maxmemory"),
    ],
)
def test_a_flaw_of_the_server_comes_with_its_fix(project, valkey, config, level, fix):
    project.define("")
    for name, value in config.items():
        valkey.client.config_set(name, value)

    assert fix in found(level, exits=int(level == "risk"))


@pytest.mark.parametrize(("percent", "level"), [(70, "ok"), (85, "warning"), (93, "risk")])
def test_memory_is_a_risk_from_nine_tenths(project, valkey, percent, level):
    project.define("")
    valkey.client.setrange("ballast", 20_000_000, "x")
    valkey.client.config_set("appendfsync", "always")
    valkey.client.config_set("maxmemory", valkey.client.info("memory")["used_memory"] * 100 // percent)

    assert "MiB used" in found(level, exits=int(level == "risk"))


def test_a_user_without_info_or_scripts_is_told_what_to_allow(project, valkey):
    valkey.client.execute_command("ACL SETUSER shop on >hunter2 ~* +@all -info -@scripting")
    project.define("", broker_url=valkey.url.replace("//", "//shop:hunter2@"))

    assert "+info" in found("warning", exits=1)
    assert "+@scripting" in found("risk", exits=1)
    assert "hunter2" not in run("doctor", exits=1).output


def test_settings_are_still_checked_when_the_server_is_away(project, valkey):
    project.define(
        "", broker_transport_options={"lease_second": 5, "my_own": 1}, task_ack_late=True, max_deliveries=3
    )
    valkey.kill()

    assert "Cannot reach" in found("risk", exits=1)
    warnings = found("warning", exits=1)
    assert "Rename it to 'lease_seconds'" in warnings
    assert "Rename it to task_acks_late" in warnings
    assert "Move it to broker_transport_options['max_deliveries']" in warnings
    assert "my_own" not in warnings


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"beatqueue_databse_url": "x"}, "Did you mean beatqueue_database_url"),
        ({"broker_transport": "beatqueue:Transprot"}, "The transport cannot be loaded"),
        ({"beat_scheduler": "beatqueue:Schedular"}, "cannot be loaded"),
        ({"broker_transport_options": {"lease_seconds": "soon"}}, "number of seconds"),
    ],
)
def test_a_setting_that_would_stop_a_process_is_a_risk(project, settings, message):
    project.define("", **settings)

    assert message in found("risk", exits=1)


def test_a_socket_url_that_overrides_the_transport_is_a_risk(project, tmp_path):
    with tempfile.TemporaryDirectory() as short, Valkey(tmp_path / "other", "--unixsocket", f"{short}/s"):
        shop = project.define("", broker_url=f"redis+socket://{short}/s?virtual_host=1")

        assert "Write unix://" in found("risk", exits=1)
        assert "virtual_host=1" in found("ok", exits=1)
        shop.app.conf.broker_url = f"unix://{short}/s?virtual_host=1"
        assert "beatqueue's transport is in use" in found("ok")


def test_fixes_are_spelt_as_in_a_django_project(tmp_path, valkey):
    settings = f"CELERY_BROKER_URL = {valkey.url!r}\nCELERY_BROKER_TRANSPROT = 'x'\nTIME_ZONE = 'UTC'"
    (tmp_path / "settings.py").write_text(settings)
    source = (
        "from celery import Celery\napp = Celery()\napp.config_from_object('settings', namespace='CELERY')"
    )
    (tmp_path / "shop.py").write_text(source)

    report = spawn(tmp_path, "-A", "shop", "doctor", "--json", env={"BEATQUEUE_DATABSE_URL": "x"}).stdout

    assert [finding["fix"] for finding in json.loads(report) if finding["level"] == "warning"] == [
        "Rename it to BEATQUEUE_DATABASE_URL.",
        "Rename it to CELERY_BROKER_TRANSPORT.",
    ]


def test_a_redis_result_backend_that_can_hang_a_send_is_pointed_out(project, valkey):
    project.define("", result_backend=valkey.url)

    assert "Use beatqueue.Celery" in found("warning")
