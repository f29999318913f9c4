import pytest
from kombu import pools

from tests.tasks.isolation import own_apps


@pytest.fixture(autouse=True)
def _apps_of_the_test():
    limit = pools.get_limit()
    with own_apps():
        yield
    pools.reset()
    pools.set_limit(limit)
