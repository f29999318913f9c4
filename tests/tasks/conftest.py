import pytest
from celery import Celery

from tests.tasks.isolation import own_apps


@pytest.fixture(scope="module", autouse=True)
def _apps_of_the_module():
    with own_apps():
        yield


@pytest.fixture(autouse=True)
def _apps_of_the_test():
    with own_apps():
        yield


@pytest.fixture
def eager():
    """The current app, running tasks in the caller after a trip through the JSON serializer."""
    with Celery("shop", broker="memory://") as app:
        app.conf.task_always_eager = True
        yield app
