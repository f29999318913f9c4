"""Fails when Celery changes a private name that `@task` relies on."""

from celery import Celery
from celery.app.task import Context
from celery.result import AsyncResult

from beatqueue import task
from beatqueue.tasks.celery_internals import (
    ConvertsResult,
    any_task_is_running,
    as_part_of,
    current_app,
    for_every_app,
    has_queue_selection,
)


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


def test_a_running_task_is_seen_and_its_proxy_hides_nothing(eager):
    @task
    def work():
        """Works."""

    assert (work.__doc__, work.__module__, work.delay) == ("Works.", __name__, eager.tasks[work.name].delay)
    assert not any_task_is_running()
    with as_part_of(work, Context(called_directly=False)):
        assert any_task_is_running()
        assert eager.current_worker_task is work
    assert not any_task_is_running()
