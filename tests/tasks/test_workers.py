"""What depends on how the worker is started."""

import pytest
from celery.exceptions import ImproperlyConfigured

from tests.tasks.result_backend import listening_for_results

QUEUES = """
from kombu import Queue
from beatqueue import task

@task(queue="email")
def mail(): ...

@task(queue=Queue("video", routing_key="video"))
def encode(): ...

@app.task(queue="plain")
def plain(): ...
"""

ASYNC = """
import asyncio, threading
from beatqueue import task

@task(bind=True, backoff=0)
async def where(self, number: int) -> tuple[int, int, int]:
    await asyncio.sleep(0.01)
    if not self.request.retries:
        raise OSError
    return number, threading.get_ident() + os.getpid(), id(asyncio.get_running_loop())

@task(attempts=1)
async def cancelled():
    asyncio.current_task().cancel()
    await asyncio.sleep(60)
"""


@pytest.fixture
def shop(project):
    shop = project.define(ASYNC, result_backend=project.broker_url)
    with listening_for_results(shop.app):
        yield shop


@pytest.mark.filterwarnings("ignore:(?s).*'queue' task attribute")
@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ((), {"celery", "email", "video"}),
        (("-Q", "email,other"), {"email", "other"}),
        (("-X", "video"), {"celery", "email"}),
    ],
)
def test_named_queues_are_consumed_unless_the_command_line_says_otherwise(project, flags, expected):
    shop = project.define(QUEUES)
    worker = project.worker(*flags)
    replies = shop.app.control.inspect([worker.name], timeout=60).active_queues()
    assert {queue["name"] for queue in replies[worker.name]} == expected


@pytest.mark.parametrize("pool", ["prefork", "solo", "threads"])
def test_async_tasks_run_and_share_one_event_loop_per_thread(project, shop, pool):
    project.worker(pool=pool)
    with pytest.raises(RuntimeError, match="cancelled"):
        shop.cancelled.delay().get(60)
    results = [result.get(60) for result in [shop.where.delay(str(number)) for number in range(6)]]
    assert [number for number, _, _ in results] == list(range(6))
    assert len({(thread, loop) for _, thread, loop in results}) == len({thread for _, thread, _ in results})


def test_an_async_task_on_gevent_fails_with_the_pools_that_can_run_it(project, shop):
    project.worker(pool="gevent")
    with pytest.raises(ImproperlyConfigured, match="prefork, solo or threads"):
        shop.where.delay(1).get(60)
