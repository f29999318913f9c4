from contextlib import closing

import pytest

from beatqueue.broker.server import Server
from beatqueue.testing.valkey import Valkey
from tests.admin.shop import Shop
from tests.support.project import Project


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    """Shared, so each test works on names of its own, and undoes its pauses."""
    directory = tmp_path_factory.mktemp("shop")
    with (
        Valkey(directory / "valkey") as valkey,
        closing(Project(directory, valkey.url)) as project,
        closing(Shop(project)) as shop,
    ):
        yield shop
    Server.close_shared()
