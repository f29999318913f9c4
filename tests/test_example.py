"""The README's first command."""

import re
import signal
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from beatqueue.client import Client
from beatqueue.testing.process import Process, free_port
from beatqueue.testing.waiting import wait_for

REPOSITORY = Path(__file__).parent.parent


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


@pytest.fixture
def example(tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    environment = {
        "TMPDIR": str(scratch),
        "PYTHONPATH": str(REPOSITORY),
        "SHOP_VALKEY_URL": f"redis://127.0.0.1:{free_port()}/0",
    }
    command = [
        sys.executable,
        "-m",
        "beatqueue",
        "-A",
        "example.shop",
        "dev",
        "--schedulers",
        "2",
        "--port",
        "0",
    ]
    example = Process(command, tmp_path / "example.log", tmp_path, environment)
    yield example
    example.stop()
    print(example.output)


@pytest.mark.slow
def test_the_example_shows_its_work_outlives_a_scheduler_and_stops_cleanly(example, tmp_path):
    for text in ("#token=", "Receipt for order"):
        example.wait_for_output(text)

    with Client(*re.search(r"(http\S+)#token=(\w+)", example.output).groups()) as shop:
        assert shop.jobs().rejected == []
        assert shop.trigger("expire-carts").success
        refusal = "".join(shop.trigger("import-orders").logs)
        assert "order_id" in refusal
        assert "quantity" in refusal
        wait_for(lambda: shop.delayed().total and len(shop.health().schedulers) == 2)
        assert {depth.queue for depth in shop.queues() if depth.consumers} == {"celery", "email", "shipping"}

        services = psutil.Process(example.pid).children(recursive=True)
        next(service for service in services if "beat" in service.cmdline()).kill()
        example.wait_for_output("ended with code -9")
        orders = shop.job("take-orders").total_runs
        wait_for(lambda: shop.job("take-orders").total_runs > orders)
        assert "4242424242424242" not in str(shop.logs("take-orders")) + example.output

    example.signal_group(signal.SIGINT)
    assert example.wait() == 0
    assert "is killed" not in example.output
    assert not list((tmp_path / "scratch").glob("beatqueue-dev-*"))
    wait_for(lambda: not any(map(is_alive, services)), "the example's processes to end")
