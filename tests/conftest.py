import pytest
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
