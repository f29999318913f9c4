import json

import pytest

from tests.support.cli import run, run_json
from tests.support.queues import kill_next

SHOP = """
@app.task
def note(*values):
    pass
"""
HOSTILE = "[bold]x[/red]\x1b[2J\x9b\u202e\r\nforged"


@pytest.fixture
def shop(project, promoter):
    """Dead: a, b. Ready: c. Delayed: d, e."""
    shop = project.define(SHOP)
    promoter(shop.app)
    for name in "abc":
        shop.note.apply_async(("hunter2",), task_id=name, argsrepr="(***)")
    kill_next(shop.app)
    kill_next(shop.app, reason="worker-lost", error=HOSTILE)
    shop.note.apply_async(task_id="d", countdown=3600, queue="mail")
    shop.note.apply_async(task_id="e", countdown=86400, queue="mail")
    return shop


def counts():
    return [(row["ready"], row["delayed"], row["dead"]) for row in run_json("queues", "list")]


def test_lists_are_tables_or_arrays(shop):
    assert run("queues", "list", "mail").stdout.split("\n")[1].split()[:3] == ["mail", "0", "2"]
    assert counts() == [(1, 0, 2), (0, 2, 0)]
    assert [(d["task_id"], d["task"], d["queue"], d["reason"]) for d in run_json("dead", "list")] == [
        ("b", "shop.note", "celery", "worker-lost"),
        ("a", "shop.note", "celery", "failed"),
    ]
    assert run_json("dead", "list", "--older-than", "1 hour") == []
    assert [group["count"] for group in run_json("dead", "list", "--by-error", "--since", "yesterday")] == [
        1,
        1,
    ]
    assert "1 to 1 of 2" in run("dead", "list", "-n", "1").stderr
    assert [task["task_id"] for task in run_json("delayed", "list", "--due-before", "2h")] == ["d"]
    assert run("delayed", "list").stdout.count("shop.note") == 2
    assert run_json("find", "c")["sightings"][0]["state"] == "ready"
    assert "holds no task 'z'" in run("find", "z", exits=1).stderr


@pytest.mark.parametrize(
    "words", ["dead list", "dead list --by-error", "dead show b", "find b", "dead show b --json"]
)
def test_users_text_stays_text_and_arguments_stay_masked(shop, words):
    output = run(*words.split()).stdout

    assert "[bold]x[/red]" in output
    assert output.replace("\n", "").isprintable()
    assert "\nforged" not in output
    assert "hunter2" not in output


def test_the_whole_message_is_shown_only_on_request(shop):
    assert json.loads(run("dead", "show", "a", "--raw").stdout)["body"]
    assert "body" not in run_json("dead", "show", "a")


@pytest.mark.parametrize(
    ("words", "question", "after"),
    [
        ("queues purge celery,mail", "Delete 1 ready and 2 delayed", [(0, 0, 2), (0, 0, 0)]),
        ("dead replay --all", "1 lost their worker", [(3, 0, 0), (0, 2, 0)]),
        ("dead delete --reason FAILED", "Delete 1 dead letter", [(1, 0, 1), (0, 2, 0)]),
        ("delayed run d", "Run 1 delayed task", [(1, 0, 2), (1, 1, 0)]),
        ("delayed cancel -Q mail", "Cancel 2 delayed tasks", [(1, 0, 2), (2, 0, 0)]),
    ],
)
def test_a_destructive_command_asks_first(shop, words, question, after):
    before = counts()

    assert question in run(*words.split(), answer="n\n", exits=1).stderr
    assert "add --yes" in run(*words.split(), answer="", exits=1).stderr
    assert counts() == before
    run(*words.split(), answer="y\n")
    assert counts() == after


def test_a_command_with_a_bad_or_missing_target_changes_nothing(shop):
    before = counts()
    for words, code, message in [
        ("dead delete", 2, "Say which"),
        ("delayed cancel", 2, "Say which"),
        ("queues purge", 2, "Name the queues"),
        ("dead delete --older-than 7", 2, "is not a time"),
        ("dead delete a z", 1, "No dead letter matches 'z'"),
        ("dead delete --reason lost", 1, "worker-lost"),
        ("delayed run d c", 1, "No delayed task matches 'c'"),
        ("queues purge celery mial", 1, "Did you mean 'mail'?"),
    ]:
        assert message in run(*words.split(), "--yes", exits=code).stderr
    assert counts() == before


def test_queues_are_paused_and_resumed(shop):
    run("queues", "pause", "--all")
    run("queues", "resume", "mail")

    assert [row["paused"] for row in run_json("queues", "list")] == [True, False]
