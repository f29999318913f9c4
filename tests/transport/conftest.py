import pytest
from kombu import Connection

from beatqueue.broker.server import Server


@pytest.fixture
def connect():
    """Makes kombu connections on our transport."""
    made = []

    def connect(url, ssl=False, **options):
        made.append(Connection(url, transport="beatqueue:Transport", ssl=ssl, transport_options=options))
        return made[-1]

    yield connect
    for connection in made:
        connection.release()
    Server.close_shared()
