import asyncio
import signal

import psutil
import pytest
from celery import chord
from celery.exceptions import SoftTimeLimitExceeded, TimeLimitExceeded

from beatqueue.testing.waiting import wait_for
from tests.worker.shop import SHOP

ASYNC = (
    SHOP
    + """
import asyncio
from celery import current_task
from celery.utils.log import get_task_logger
from beatqueue import task

async def pause(gate):
    while gate and not (HERE / f"{gate}.gate").exists():
        await asyncio.sleep(0.05)

@app.task(bind=True)
async def plain(self, name, gate=None):
    async def look():
        get_task_logger(__name__).warning("I am %s", name)
        return [self.request.id, current_task.request.args[0]]

    record("started", name)
    try:
        await pause(gate)
    except asyncio.CancelledError:
        record("cancelled", name)
        raise
    (seen,) = await asyncio.gather(look())
    record("seen", [*seen, id(asyncio.get_running_loop())])
    return name

@task(attempts=2, backoff=0.01)
async def checked(number: int) -> int:
    await asyncio.sleep(0)
    if not checked.request.retries:
        raise ConnectionError
    return number * 2

@app.task(autoretry_for=(KeyError,), retry_kwargs={"countdown": 0, "max_retries": 2})
async def hopeless():
    record("tries")
    raise KeyError("never")

@app.task
async def stubborn():
    while True:
        try:
            await asyncio.sleep(600)
        except asyncio.CancelledError:
            pass

@app.task
async def exits():
    raise SystemExit(3)
"""
)


def test_async_tasks_run_side_by_side_up_to_the_limit_each_with_its_own_request_and_log(project, valkey):
    shop = project.define(ASYNC, beatqueue_async_concurrency=50)
    results = [shop.plain.delay(number, "go") for number in range(60)]
    worker = project.worker(pool="beatqueue", concurrency=1)
    project.wait_for_records("started", 50)
    assert len(shop.app.control.inspect([worker.name], timeout=20).active()[worker.name]) == 50
    assert (len(project.records("started")), valkey.client.llen("celery")) == (50, 10)
    project.open("go")

    seen = project.wait_for_records("seen", 60)
    assert {task_id: name for task_id, name, _ in seen} == {result.id: n for n, result in enumerate(results)}
    assert len({loop for *_, loop in seen}) == 1
    assert f"shop.plain[{results[7].id}]: I am 7\n" in worker.output
    wait_for(lambda: not project.leased())


def test_retries_canvas_and_results_work_from_async_tasks(project, valkey):
    shop = project.define(ASYNC, result_backend=valkey.url)
    project.worker(pool="beatqueue")
    assert (shop.checked.s("2") | shop.checked.s() | shop.plain.s()).delay().get(timeout=30) == 8
    chord([shop.plain.s(number) for number in range(5)], shop.collect.s()).delay()
    assert project.wait_for_records("collected") == [[0, 1, 2, 3, 4]]
    with pytest.raises(KeyError):
        shop.hopeless.delay().get(timeout=30)
    assert len(project.records("tries")) == 3
    with pytest.raises(RuntimeError, match="SystemExit"):
        shop.exits.delay().get(timeout=30)
    assert shop.plain.delay("still alive").get(timeout=30) == "still alive"
    assert asyncio.run(shop.checked.adelay(4)).get(timeout=30) == 8


def test_an_async_task_is_cancelled_at_its_time_limit_or_on_revoke_and_the_rest_go_on(project, valkey):
    shop = project.define(ASYNC, result_backend=valkey.url)
    project.worker(pool="beatqueue", concurrency=1)
    bystander, revoked, terminated = (
        shop.plain.delay(name, "go") for name in ("by", "revoked", "terminated")
    )
    with pytest.raises(SoftTimeLimitExceeded):
        shop.plain.apply_async(("soft", "never"), soft_time_limit=0.2).get(timeout=30)
    for late in (shop.plain.s("hard", "never"), shop.stubborn.s()):
        with pytest.raises(TimeLimitExceeded):
            late.apply_async(time_limit=0.2).get(timeout=30)
    revoked.revoke()
    terminated.revoke(terminate=True)

    assert sorted(project.wait_for_records("cancelled", 4)) == ["hard", "revoked", "soft", "terminated"]
    project.open("go")
    assert bystander.get(timeout=30) == "by"
    wait_for(lambda: not project.leased())
    assert (revoked.state, terminated.state) == ("REVOKED", "REVOKED")
    assert [letter.box.reason for letter in project.dead()] == ["failed"] * 3


def test_a_sync_task_neither_stalls_async_ones_nor_takes_them_along_at_its_time_limit(project, valkey):
    shop = project.define(ASYNC, result_backend=valkey.url)
    project.worker(pool="beatqueue", concurrency=1)
    first, second = shop.plain.delay("first", "one"), shop.plain.delay("second", "two")
    blocker = shop.early.apply_async(("sync", "never"), time_limit=3)
    project.wait_for_records("started", 3)
    project.open("one")
    assert first.get(timeout=30) == "first"

    with pytest.raises(TimeLimitExceeded):
        blocker.get(timeout=30)
    assert shop.early.delay("next").get(timeout=30) == "next"
    project.open("two")
    assert second.get(timeout=30) == "second"
    assert project.wait_for_dead() == {blocker.id: "failed"}


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGQUIT])
def test_a_warm_stop_waits_for_async_tasks_and_a_cold_one_hands_them_back(project, valkey, number):
    shop = project.define(ASYNC, task_acks_late=True)
    worker = project.worker(pool="beatqueue")
    for name in range(5):
        shop.plain.delay(name, "go")
    project.wait_for_records("started", 5)
    worker.signal(number)
    if number == signal.SIGTERM:
        worker.wait_for_output("Warm shutdown")
        project.open("go")
    worker.wait()

    finished, queued = (5, 0) if number == signal.SIGTERM else (0, 5)
    assert (len(project.records("seen")), valkey.client.llen("celery")) == (finished, queued)
    assert (project.leased(), project.dead()) == (0, [])


def test_a_task_is_sync_or_async_by_its_outermost_decorator(project, valkey):
    source = """
from functools import wraps

def in_its_own_loop(function):
    return wraps(function)(lambda: asyncio.run(function()))

def passing_on(function):
    return wraps(function)(lambda: function())

def in_a_thread(function):
    @wraps(function)
    async def wrapper():
        return await asyncio.to_thread(function)
    return wrapper

@app.task(time_limit=0.3)
@in_its_own_loop
async def looping():
    await asyncio.sleep(600)

@app.task
@passing_on
async def passed():
    return "passed"

@app.task
@in_a_thread
def threaded():
    return "threaded"

@app.task
def applying():
    return plain.apply(("applied",)).result
"""
    shop = project.define(ASYNC + source, result_backend=valkey.url)
    project.worker(pool="beatqueue", concurrency=1)
    with pytest.raises(TimeLimitExceeded):
        shop.looping.delay().get(timeout=30)
    results = [task.delay().get(timeout=30) for task in (shop.passed, shop.threaded, shop.applying)]
    assert results == ["passed", "threaded", "applied"]


def test_a_coroutine_that_blocks_the_loop_is_ended_with_its_child(project, valkey):
    source = "\n@app.task\nasync def blocking(): record('pids', os.getpid()); hold('never')"
    shop = project.define(ASYNC + source, result_backend=valkey.url)
    project.worker(pool="beatqueue", concurrency=1)
    with pytest.raises(TimeLimitExceeded):
        shop.blocking.apply_async(time_limit=0.2).get(timeout=30)
    wait_for(lambda: not psutil.pid_exists(project.records("pids")[0]))
    assert shop.plain.delay("next").get(timeout=30) == "next"


def test_children_that_only_wait_for_their_coroutines_do_not_pile_up(project, valkey):
    shop = project.define(ASYNC)
    for name in range(8):
        shop.plain.delay(name, "go")
    worker = project.worker("--max-tasks-per-child=2", pool="beatqueue", concurrency=1)
    project.wait_for_records("started", 4)
    for _ in range(3):
        stats = shop.app.control.inspect([worker.name], timeout=20).stats()
    assert (len(stats[worker.name]["pool"]["processes"]), valkey.client.llen("celery")) == (2, 4)
    project.open("go")
    project.wait_for_records("seen", 8)
