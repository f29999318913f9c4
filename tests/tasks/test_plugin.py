"""The pytest plugin, in a project's own test run."""

import subprocess
import sys

from beatqueue.testing.process import free_port

SHOP = """
import asyncio, os
from decimal import Decimal
from beatqueue import Celery, cron, task

app = Celery("shop", broker="{nobody}", backend="{nobody}")

@task(queue="email", unique=True, backoff=60)
def receipt(order: int, total: Decimal = Decimal(0)) -> Decimal:
    if order < 0:
        raise LookupError(order)
    return total

@app.task
def pid(*_):
    return os.getpid()

@cron("0 3 * * *")
async def nightly(ctx):
    await asyncio.sleep(0)
    return ctx.job_id, ctx.manual
"""

TESTS = """
import asyncio, os
from decimal import Decimal
import celery, pytest
from kombu.exceptions import EncodeError, OperationalError
from beatqueue import PayloadError
from shop import app, nightly, pid, receipt

@pytest.mark.parametrize("again", range(2))
def test_worker(beatqueue_worker, again):
    worker = beatqueue_worker("shop", "-P", "solo")
    assert receipt.delay(1, "2.5").get(30) == Decimal("2.5")
    assert pid.delay().get(30) == worker.pid

def test_capture(sent_tasks):
    result = receipt.delay("1", "2.50")
    sent = sent_tasks.assert_sent(receipt, order=1, total=Decimal("2.5"))
    assert (sent.id, sent.queue, sent.args) == (result.id, "email", (1, Decimal("2.50")))
    sent_tasks.assert_not_sent(pid)
    assert sent_tasks.assert_sent(receipt) is sent
    for wrong in (lambda: sent_tasks.assert_sent(receipt, 2), lambda: sent_tasks.assert_not_sent(receipt)):
        with pytest.raises(AssertionError, match="shop.receipt"):
            wrong()
    with pytest.raises(PayloadError):
        receipt.delay("one")
    with pytest.raises(EncodeError):
        pid.delay(object())

def test_capture_of_every_way_to_send(sent_tasks):
    receipt.delay_many([(1,), (2,)])
    asyncio.run(receipt.adelay(3))
    celery.chord([receipt.s(4), receipt.s(5)], pid.s()).delay()
    app.send_task("shop.receipt", [6], countdown=5)
    assert [sent.args[0] for sent in sent_tasks.of("shop.receipt")] == [1, 2, 3, 4, 5, 6]
    with pytest.raises(AssertionError, match="found 6"):
        sent_tasks.assert_sent(receipt)
    assert sent_tasks[-1].eta and not sent_tasks[0].eta

def test_inline(inline_tasks):
    assert receipt.delay(1, "2.5").get() == Decimal("2.5")
    assert celery.chord([receipt.s(4)], pid.s()).delay().get() == os.getpid()
    assert app.send_task("shop.pid").get() == os.getpid()
    with pytest.raises(LookupError):
        receipt.delay(-1)
    with pytest.raises(PayloadError):
        receipt.delay("one")

def test_cron(run_cron):
    assert run_cron(nightly, manual=True) == ("nightly", True)
    async def from_async_code():
        return run_cron(nightly)
    assert asyncio.run(from_async_code()) == ("nightly", False)

def test_nothing_outlasts_a_fixture():
    with pytest.raises(OperationalError):
        receipt.delay(1)
"""


def test_each_fixture_works_in_a_project_whose_broker_is_down(tmp_path):
    (tmp_path / "shop.py").write_text(SHOP.format(nobody=f"redis://127.0.0.1:{free_port()}/0"))
    (tmp_path / "test_shop.py").write_text(TESTS)
    # Named, and its entry point blocked, so that this also runs from a checkout that is not installed.
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:beatqueue", "-p", "beatqueue.testing.plugin"]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert "7 passed" in run.stdout, run.stdout + run.stderr
