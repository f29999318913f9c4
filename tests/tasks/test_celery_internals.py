"""Fails when Celery changes a private name that `@task` relies on."""

from celery import Celery
from celery.result import AsyncResult

from beatqueue.tasks.celery_internals import ConvertsResult, current_app, for_every_app, has_queue_selection


def test_every_app_is_reached_once_it_is_finalized(eager):
    reached = []
    eager.finalize()
    for_every_app(reached.append)
    with Celery(set_as_current=False) as later:
        assert later not in reached
        later.finalize()
    assert (reached.count(eager), reached.count(later)) == (1, 1)
    assert current_app() is eager


def test_a_selection_of_queues_is_seen(eager):
    assert not has_queue_selection(eager)
    eager.select_queues(["email"])
    assert has_queue_selection(eager)


def test_a_stored_result_passes_through_the_conversion_once():
    class Doubling(ConvertsResult, AsyncResult):
        convert = staticmethod(lambda value: value * 2)

    with Celery(backend="cache+memory://", set_as_current=False) as app:
        app.backend.mark_as_done("id", 2)
        result = Doubling("id", app=app)
        assert result.get() == result.result == 4
