import pytest
from celery import chord, group

from tests.support.project import POOLS

SHOP = """
@app.task
def add(x, y):
    return x + y

@app.task
def total(numbers):
    return sum(numbers)

@app.task(bind=True, acks_late=True)
def flaky(self):
    if self.request.retries < 2:
        raise self.retry(countdown=0.1)
    return self.request.retries

@app.task
def note(number):
    record("ran", number)
"""


@pytest.mark.parametrize("pool", POOLS)
def test_a_worker_runs_tasks_canvases_and_retries_then_leaves_nothing_behind(project, valkey, pool):
    shop = project.define(SHOP, result_backend=valkey.url.replace("/0", "/1"))
    worker = project.worker(pool=pool)
    assert "beatqueue is active" in worker.output
    assert "maxmemory-policy noeviction, AOF on" in worker.output

    assert shop.add.delay(2, 3).get(timeout=30) == 5
    assert (shop.add.s(1, 1) | shop.add.s(10)).delay().get(timeout=30) == 12
    assert chord(group(shop.add.s(n, n) for n in range(10)), shop.total.s()).delay().get(timeout=30) == 90
    assert shop.flaky.delay().get(timeout=30) == 2
    assert shop.app.control.ping(timeout=10, limit=1) == [{worker.name: {"ok": "pong"}}]
    for number in range(500):
        shop.note.apply_async((number,), ignore_result=True)
    assert sorted(project.wait_for_records("ran", 500)) == list(range(500))

    assert worker.stop() == 0
    assert "Traceback" not in worker.output
    assert len(project.records("ran")) == 500
    assert not [
        key for key in valkey.client.scan_iter() if b":held:" in key or b":holders" in key or b":dead" in key
    ]
