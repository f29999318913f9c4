import pytest
from celery import Celery, _state


@pytest.fixture
def eager():
    """The current app, running tasks in the caller after a trip through the JSON serializer."""
    shared_tasks = set(_state._on_app_finalizers)
    with Celery("shop", broker="memory://") as app:
        app.conf.task_always_eager = True
        yield app
    # Celery gives every task it has seen to every later app.
    _state._on_app_finalizers.intersection_update(shared_tasks)
