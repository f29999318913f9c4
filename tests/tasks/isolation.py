from contextlib import contextmanager

from celery import _state


@contextmanager
def own_apps():
    """Celery gives every shared task to every app, past and future. Keep those made inside to themselves."""
    earlier_apps, earlier_tasks = list(_state._apps), set(_state._on_app_finalizers)
    _state._apps.clear()
    try:
        yield
    finally:
        _state._apps.clear()
        _state._apps.update(earlier_apps)
        _state._on_app_finalizers.intersection_update(earlier_tasks)
