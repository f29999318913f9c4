import gc

import pytest
from celery import chord

from beatqueue import Celery
from beatqueue.testing.waiting import wait_for
from tests.tasks.result_backend import listening_for_results

pytestmark = pytest.mark.filterwarnings("ignore:unclosed <socket:ResourceWarning")


def test_a_chord_that_nobody_waits_for_leaves_no_subscription(valkey):
    with (
        Celery(broker=valkey.url, backend=valkey.url, set_as_current=False) as app,
        listening_for_results(app),
    ):
        for _ in range(20):
            chord([app.signature("one"), app.signature("two")], app=app)(app.signature("body"))
        gc.collect()
        assert valkey.client.llen("celery") == 40
        wait_for(lambda: valkey.client.pubsub_channels() == [b"celery-task-meta-never-finishes"], timeout=10)
