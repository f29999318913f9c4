import celery
import pytest
from celery.backends.redis import ResultConsumer
from hypothesis import HealthCheck, settings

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


@pytest.fixture(scope="session", autouse=True)
def unsubscribe_only_once():
    """Celery 5.6's own result backend unsubscribes twice, on any transport. Valkey 8.0.1 refuses that."""
    original = ResultConsumer.cancel_for

    def cancel_for(self, task_id):
        if self.backend.get_key_for_task(task_id) in self.subscribed_to:
            original(self, task_id)

    with pytest.MonkeyPatch.context() as patch:
        if celery.VERSION < (5, 7):
            patch.setattr(ResultConsumer, "cancel_for", cancel_for)
        yield
