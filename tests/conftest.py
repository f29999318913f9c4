from contextlib import suppress

import celery
import pytest
from celery.backends.redis import ResultConsumer
from hypothesis import HealthCheck, settings
from redis import RedisError

from beatqueue.testing.valkey import Valkey
from tests.support.project import Project
from tests.support.proxy import Proxy

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture
def valkey(tmp_path):
    with Valkey(tmp_path / "valkey") as server:
        yield server


@pytest.fixture
def project(tmp_path, valkey):
    project = Project(tmp_path, valkey.url)
    yield project
    project.close()


@pytest.fixture
def proxy(valkey):
    proxy = Proxy(valkey.port)
    yield proxy
    proxy.close()


def _unsubscribe_once(consumer, task_id):
    key = consumer.backend.get_key_for_task(task_id)
    if key in consumer.subscribed_to:
        consumer.subscribed_to.discard(key)
        # A handle may be collected long after its test's server has gone.
        with suppress(RedisError):
            if consumer._pubsub:
                consumer._pubsub.unsubscribe(key)


# Celery 5.6's own result backend unsubscribes twice, on any transport, which Valkey 8.0.1 refuses.
if celery.VERSION < (5, 7):
    ResultConsumer.cancel_for = _unsubscribe_once
