from itertools import accumulate

import pytest

from beatqueue.broker import counts, dead_letters, limits
from beatqueue.broker.counts import End
from beatqueue.broker.limits import Rule
from beatqueue.testing.waiting import wait_for
from tests.worker.shop import SHOP, SHORT_LEASE

TIMED = """
@app.task
def timed(name, seconds=0):
    started = time.monotonic()
    time.sleep(seconds)
    record("spans", [name, started, time.monotonic()])
"""


def limited(key, **rule):
    return {"beatqueue_limits": [{"key": key, **rule}]}


def most_at_once(spans):
    changes = sorted(change for _, start, end in spans for change in ((start, 1), (end, -1)))
    return max(accumulate(step for _, step in changes))


def start_two(project, pool, **options):
    for worker in [project.worker(pool=pool, concurrency=4, wait=False, **options) for _ in range(2)]:
        worker.wait_for_output("ready.")


@pytest.mark.parametrize("pool", ["beatqueue", "prefork", "threads", "gevent"])
def test_a_concurrency_limit_holds_across_workers_and_queues_and_leaves_nothing(project, valkey, pool):
    shop = project.define(TIMED, task_queues={"a": {}, "b": {}}, task_default_queue="a")
    start_two(project, pool)
    for number in range(40):
        shop.timed.apply_async((number, 0.05), queue="ab"[number % 2], headers=limited("acme", concurrency=3))

    spans = project.wait_for_records("spans", 40)
    assert sorted(name for name, *_ in spans) == list(range(40))
    assert most_at_once(spans) == 3
    wait_for(lambda: not any(valkey.client.keys(f"*{name}*") for name in ("limit", "running", "waiting")))


def test_a_saturated_key_holds_no_slot_and_blocks_no_other_and_keeps_its_order(project):
    shop = project.define(SHOP)
    for number in range(300):
        shop.late.apply_async((number, "go"), headers=limited("acme", concurrency=1))
    shop.late.apply_async(("other",), headers=limited("globex", concurrency=1))
    project.worker(pool="threads")

    assert project.wait_for_records("finished") == ["other"]
    wait_for(lambda: project.leased() == 1)
    project.open("go")
    assert project.wait_for_records("finished", 301)[1:] == list(range(300))


def test_a_dead_holders_place_goes_to_the_next_task(project):
    shop = project.define(SHOP, **SHORT_LEASE)
    doomed = project.worker()
    shop.early.apply_async(("first", "never"), headers=limited("acme", concurrency=1))
    project.wait_for_records("started")
    project.worker()
    shop.early.apply_async(("second",), headers=limited("acme", concurrency=1))
    shop.early.delay("unlimited")
    assert project.wait_for_records("finished") == ["unlimited"]

    doomed.kill()
    assert project.wait_for_records("finished", 2) == ["unlimited", "second"]


@pytest.mark.parametrize("scope", ["key", "queue"])
def test_a_rate_allows_a_burst_and_no_more_in_any_window(project, scope):
    shop = project.define(TIMED)
    start_two(project, "solo")
    if scope == "queue":
        limits.set_queue_limit(project.server, "celery", Rule(rate=(5, 1)))
    for number in range(16):
        shop.timed.apply_async((number,), headers=limited("api", rate=[5, 1]) if scope == "key" else {})

    starts = sorted(start for _, start, _ in project.wait_for_records("spans", 16))
    # The server counts the moment of leave, which on a busy machine comes a little before the start.
    assert all(later - earlier > 0.7 for earlier, later in zip(starts, starts[5:], strict=False))
    assert starts[-1] - starts[0] > 2.7


def test_a_queues_limit_can_be_changed_while_workers_run(project, valkey):
    shop = project.define(SHOP)
    limits.set_queue_limit(project.server, "celery", Rule(concurrency=1))
    assert limits.read_queue_limits(project.server) == {"celery": Rule(concurrency=1)}
    for number in range(6):
        shop.early.delay(number, "go")
    shop.early.apply_async(("other",), queue="other", priority=9)
    project.worker("-Q", "celery,other", pool="threads", concurrency=8)

    project.wait_for_records("finished")
    wait_for(lambda: valkey.client.llen("celery") == 5)
    assert set(project.records("started")) == {0, "other"}
    limits.set_queue_limit(project.server, "celery", Rule(concurrency=3))
    assert set(project.wait_for_records("started", 4)) == {0, 1, 2, "other"}
    limits.set_queue_limit(project.server, "celery", None)
    project.wait_for_records("started", 7)
    assert valkey.client.hgetall(project.server.keys.control) == {}


def test_expired_tasks_use_up_no_rate_and_a_malformed_limit_is_invalid(project):
    shop = project.define(SHOP)
    bad = shop.early.apply_async(("bad",), headers=limited("api", concurrency=0))
    for _ in range(3):
        shop.early.apply_async(("stale",), expires=0.01, headers=limited("api", rate=[1, 3600]))
    shop.early.apply_async(("fresh",), headers=limited("api", rate=[1, 3600]))
    project.worker()

    assert project.wait_for_records("finished") == ["fresh"]
    assert project.wait_for_dead() == {bad.id: "invalid"}


def test_ends_are_counted_and_a_task_can_keep_its_own_messages(project):
    source = """
from beatqueue.broker.dead_letters import Keep
early.beatqueue_keep_completed = Keep(most=2)
fail.beatqueue_keep_failed = Keep(most=1)
"""
    shop = project.define(SHOP + source)
    kept = [shop.early.delay(number).id for number in range(4)][2:]
    failed = [shop.fail.delay().id for _ in range(3)][-1]
    shop.again.delay("retried", 0)
    project.worker()

    expected = {(End.COMPLETED, "celery"): 5, (End.RETRIED, "celery"): 1, (End.DEAD, "celery"): 3}
    wait_for(lambda: counts.read_totals(project.server) == expected)
    assert sum(counts.read_minutes(project.server, 5).values(), start=counts.Counter()) == expected
    assert project.wait_for_dead() == {failed: "failed"}
    (box,) = dead_letters.boxes(project.server, completed=True)
    assert [letter.cover.task_id for letter in dead_letters.read_letters(project.server, box)] == kept[::-1]
