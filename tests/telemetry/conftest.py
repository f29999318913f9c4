import os

import pytest

from tests.telemetry.collector import Collector


@pytest.fixture(autouse=True)
def no_outside_collector(monkeypatch):
    for name in [name for name in os.environ if name.startswith("OTEL_")]:
        monkeypatch.delenv(name)


@pytest.fixture
def collector(request):
    collector = Collector(getattr(request, "param", "http/protobuf"))
    yield collector
    collector.close()
