"""Fails when Celery changes what the pool replaces in its tracer."""

import inspect

import pytest
from celery import _state
from celery.app import autoretry, trace
from celery.app.task import Context

from beatqueue.worker.pool.tracing import ContextStack, QuickContext


@pytest.mark.parametrize(
    "fields",
    [
        {},
        {"id": "1", "lang": "py", "argsrepr": "()"},
        {"timelimit": [2, 1], "tenant": "acme"},
        {"headers": {"a": 1}},
    ],
)
def test_our_request_context_is_the_same_as_celerys(fields):
    assert vars(QuickContext(fields, args=[], called_directly=False)) == vars(
        Context(fields, args=[], called_directly=False)
    )


def test_the_names_that_we_replace_are_the_ones_in_use():
    assert "task_request = Context(" in inspect.getsource(trace.build_tracer)
    assert trace._task_stack is _state._task_stack
    assert "task._orig_run(" in inspect.getsource(autoretry.add_autoretry_behaviour)
    assert {name for name in dir(_state._task_stack) if not name.startswith("_")} <= set(dir(ContextStack))
