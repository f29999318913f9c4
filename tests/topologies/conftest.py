import gc
from contextlib import suppress

import pytest
from kombu import Connection

from beatqueue.broker.server import Server
from tests.support.project import Project


@pytest.fixture
def connect():
    """Makes kombu connections whose transport is set up at once, as Celery's are."""
    made = []

    def connect(url, **options):
        made.append(Connection(url, transport="beatqueue:Transport", transport_options=options))
        assert made[-1].transport
        return made[-1]

    yield connect
    for connection in made:
        connection.release()
    Server.close_shared()


@pytest.fixture
def project(tmp_path):
    """With no server: each test starts its own."""
    project = Project(tmp_path, None)
    yield project
    if project.shop is not None and (consumer := getattr(project.shop.app.backend, "result_consumer", None)):
        # Celery leaves the connection of rpc:// open.
        with suppress(AttributeError):
            consumer.stop()
    project.close()
    gc.collect()
