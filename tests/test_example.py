import signal
import sys
from pathlib import Path

import psutil
import pytest

from beatqueue.testing.process import Process
from beatqueue.testing.waiting import wait_for

REPOSITORY = Path(__file__).parent.parent


class Example(Process):
    def __init__(self, directory):
        self.scratch = directory / "scratch"
        self.scratch.mkdir()
        self.services = []
        # The example must not mistake another app's broker for its own.
        environment = {"TMPDIR": str(self.scratch), "CELERY_BROKER_URL": "memory://"}
        super().__init__(
            [sys.executable, "-m", "example"], directory / "example.log", REPOSITORY, environment
        )

    def note_services_at(self, text):
        self.wait_for_output(text)
        self.services = psutil.Process(self.pid).children(recursive=True)

    def assert_a_clean_end(self):
        assert self.wait() == 0
        assert "Traceback" not in self.output
        assert "is killed" not in self.output
        assert "Warm shutdown" in self.output
        assert not list(self.scratch.iterdir())
        wait_for(lambda: not any(map(is_alive, self.services)), "the example's processes to end")


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.fixture
def example(tmp_path):
    example = Example(tmp_path)
    yield example
    example.stop()
    print(example.output)


@pytest.mark.slow
def test_the_example_shows_each_feature_and_leaves_nothing_behind(example):
    example.note_services_at("Stock checked")

    example.assert_a_clean_end()
    output = example.output
    assert output.count("Receipt for order") == 1
    assert "result: Decimal('28.90')" in output
    refusal = output.partition("PayloadError: ")[2].partition("\n\n")[0]
    assert "order_id" in refusal
    assert "quantity" in refusal
    assert "result: 'parcel-to-lisbon'" in output
    assert output.count("Asked customer 42 for a review") == 1
    assert output.partition("with SIGKILL")[2].count("Stock checked") >= 2


def test_ctrl_c_stops_the_example_and_leaves_nothing_behind(example):
    example.note_services_at("Receipt for order")

    example.signal_group(signal.SIGINT)

    example.assert_a_clean_end()
    assert "with SIGKILL" not in example.output
