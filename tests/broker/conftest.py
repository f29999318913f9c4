import pytest

from beatqueue.broker.address import Address
from beatqueue.broker.options import Options
from beatqueue.broker.server import Server


@pytest.fixture
def server(valkey):
    server = Server(Address().updated_from_url(valkey.url), Options())
    yield server
    server.close()
