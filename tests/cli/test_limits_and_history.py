import pytest

from beatqueue.testing.waiting import wait_for
from tests.support.cli import run, run_json

SHOP = """
from beatqueue.broker.dead_letters import Keep

@app.task
def wait(name):
    record("started", name)
    hold(name)

@app.task(beatqueue_keep_completed=Keep(most=2), beatqueue_keep_failed=Keep(most=2))
def divide(divisor):
    return 1 / divisor
"""


def limit():
    return run_json("queues", "list")[0]["limit"]


def test_a_limit_is_set_changed_and_lifted_while_workers_run(project):
    shop = project.define(SHOP)
    run("queues", "limit", "celery", "-c", "1")
    assert "1 at once, 100 per 1m" in run("queues", "limit", "celery", "--rate", "100 per Minute").stdout
    assert limit() == {"concurrency": 1, "rate": [100, 60]}
    for name in "ab":
        shop.wait.delay(name)
    project.worker(pool="threads")

    assert project.wait_for_records("started") == ["a"]
    assert "1 at once" in run("queues", "list").stdout
    run("queues", "limit", "celery", "--concurrency", "None")
    assert project.wait_for_records("started", 2) == ["a", "b"]
    assert limit() == {"concurrency": None, "rate": [100, 60]}
    run("queues", "limit", "celery", "--clear")
    assert limit() is None


@pytest.mark.parametrize("words", ["-c 0", "-c many", "--rate 5", "--rate 0/s", "--rate 5/0", "--rate 0.5/s"])
def test_a_limit_that_makes_no_sense_is_refused(project, words):
    project.define(SHOP)

    run("queues", "limit", "celery", *words.split(), exits=1)

    assert limit() is None


def test_a_task_that_waits_for_a_limit_has_no_due_time_and_keeps_its_turn(project):
    shop = project.define(SHOP)
    for name in "abc":
        shop.wait.apply_async(
            (name,), task_id=name, headers={"beatqueue_limits": [{"key": "k", "concurrency": 1}]}
        )
    project.worker(pool="threads")
    wait_for(lambda: len(run_json("delayed", "list")) == 2)

    assert run("delayed", "list").stdout.count("waiting for a limit") == 2
    assert run_json("delayed", "list", "--due-after", "7d") == []
    assert "The other 1 wait for a limit" in run("delayed", "run", "c", "--yes").stdout
    run("delayed", "cancel", "b", "--yes")
    project.open("a")
    assert project.wait_for_records("started", 2) == ["a", "c"]


def test_ended_tasks_are_counted_and_those_that_ask_are_kept(project):
    shop = project.define(SHOP)
    for divisor in (1, 2, 3, 0):
        shop.divide.apply_async((divisor,), task_id=f"by-{divisor}")
    project.worker()
    ends = {"completed": 3, "retried": 0, "dead": 1}
    wait_for(lambda: run_json("queues", "throughput")[0]["ever"] == ends)

    (throughput,) = run_json("queues", "throughput", "--last", "5m")
    assert (throughput["recent"], len(throughput["minutes"])) == (ends, 5)
    assert run("queues", "throughput").stdout.split()[-7:] == ["celery", *"301301"]
    assert "24 hours" in run("queues", "throughput", "--last", "2d", exits=1).stderr
    assert [task["args"] for task in run_json("completed", "list")] == ["(3,)", "(2,)"]
    assert "1 to 1 of 2" in run("completed", "list", "-n", "1").stderr
    assert run_json("find", "by-3")["sightings"][0]["state"] == "completed"
    assert [letter["task_id"] for letter in run_json("dead", "list")] == ["by-0"]
    assert "by-0" in run("dead", "show", "by-0", "--raw").stdout
