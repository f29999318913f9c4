"""`beatqueue.Celery` writes the messages that Celery writes."""

import base64
import json
import time
from contextlib import contextmanager
from copy import deepcopy
from datetime import UTC, datetime
from decimal import Decimal
from types import SimpleNamespace
from typing import Any
from unittest import mock
from uuid import UUID

import celery
import pytest
from celery import signals
from celery.utils.saferepr import saferepr
from hypothesis import example, given, settings
from hypothesis import strategies as st
from kombu import Exchange, Queue, pools
from kombu.exceptions import EncodeError
from pydantic import SkipValidation

from beatqueue import Celery, task
from beatqueue.broker.envelope import sent_at_of
from beatqueue.tasks.celery_internals import as_part_of
from beatqueue.tasks.publish.ids import IdSeries, new_id
from beatqueue.tasks.publish.simple import is_simple, shown
from beatqueue.testing.valkey import Valkey

NOW = datetime(2030, 1, 2, 3, 4, 5, tzinfo=UTC)
texts = st.text(max_size=8) | st.sampled_from(["it's", 'a "b"', "\\", "\ud800", "é" * 30, "word " * 400])
scalars = st.none() | st.booleans() | st.integers() | st.floats() | texts
others = st.sampled_from([NOW, Decimal("1.10"), UUID(int=1), b"\xff", 2**70, {1: 2}])
values = st.recursive(
    scalars | others,
    lambda inner: st.lists(inner, max_size=3) | st.tuples(inner) | st.dictionaries(texts, inner, max_size=3),
    max_leaves=8,
)
FOLLOWER = {"task": "next", "args": [1], "kwargs": {}, "options": {}}
OPTIONS = {
    "queue": ["celery", "email", "news", Queue("own")],
    "priority": [0, 4, 9],
    "countdown": [0, 5, 1.5],
    "eta": [NOW, NOW.isoformat()],
    "headers": [{}, {"tenant": "a"}, {"when": NOW}, {"id": "other"}],
    "shadow": ["shade"],
    "link": [FOLLOWER, [FOLLOWER]],
    "link_error": [FOLLOWER],
    "chain": [[], [FOLLOWER]],
    "chord": [FOLLOWER],
    "group_id": ["group"],
    "group_index": [0, 3],
    "root_id": ["root", ""],
    "parent_id": ["parent"],
    "reply_to": ["here"],
    "retries": [0, 2],
    "time_limit": [30],
    "soft_time_limit": [20],
    "ignore_result": [True, False],
    "serializer": ["json", "pickle"],
    "delivery_mode": [1, "persistent"],
    "argsrepr": ["***"],
    "routing_key": ["key"],
    "retry": [False],
}
RARE_OPTIONS = {"expires": [60], "compression": ["zlib"], "app_id": ["mine"], "stamped_headers": [[]]}
SETTINGS = [
    {},
    {"task_routes": {"wo*": {"queue": "routed", "priority": 3}}},
    {"task_routes": [lambda name, args, *_, **__: {"queue": f"by{len(args)}"}]},
    {"task_default_queue": "other", "task_default_priority": 5, "task_default_delivery_mode": 1},
    {"task_queues": [Queue("celery"), Queue("news", Exchange("news", "topic"), "key")]},
    {"task_ignore_result": True, "task_repr_maxlevels": 1},
    {"task_inherit_parent_priority": True},
    {"task_protocol": 1},
]
RECEIVERS = [
    None,
    lambda **_: None,
    lambda headers, **_: headers.update(trace=NOW, timelimit=[1, 2]),
    lambda properties, **_: properties.update(priority=7, app_id="edited"),
]


def some_of(choices, at_most):
    pairs = st.sampled_from([(name, value) for name, values in choices.items() for value in values])
    return st.lists(pairs, max_size=at_most).map(dict)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Valkey(tmp_path_factory.mktemp("valkey")) as server:
        yield server
    pools.reset()


def make_task(kind, server, settings):
    app = kind("shop", broker=server.url, set_as_current=False)
    app.conf.update(settings, broker_transport="beatqueue:Transport", broker_pool_limit=10)
    app.now = lambda: NOW

    @app.task(name="work", shared=False, lazy=False)
    def work(*args, **kwargs): ...

    return work


def take_messages(server, app):
    found = {}
    for key in server.client.scan_iter(_type="list"):
        for raw in server.client.rpop(key, 100):
            message = json.loads(raw)
            properties = message["properties"]
            assert abs(sent_at_of(properties).timestamp() - time.time()) < 60
            del properties["delivery_tag"]
            properties["reply_to"] = properties["reply_to"].replace(app.thread_oid, "thread")
            if message["content-type"] == "application/json" and "compression" not in message["headers"]:
                message["body"] = repr(json.loads(base64.b64decode(message["body"])))
            found.setdefault(key, []).append(message)
    return found


@contextmanager
def listening(edit):
    heard = []

    def note(signal, sender, body, headers, exchange, routing_key, declare=None, properties=(), **_):
        heard.append((signal.name, sender, repr(body), deepcopy(headers), exchange, routing_key, declare))
        heard.append({key: value for key, value in dict(properties).items() if key != "reply_to"})

    pairs = [(signals.before_task_publish, note), (signals.after_task_publish, note)]
    pairs = [*pairs, (signals.before_task_publish, edit)] if edit else []
    for signal, receiver in pairs:
        signal.connect(receiver, weak=False)
    try:
        yield heard
    finally:
        for signal, receiver in pairs:
            signal.disconnect(receiver)


@pytest.mark.parametrize("app_settings", SETTINGS, ids=lambda settings: "-".join(settings) or "defaults")
def test_messages_signals_and_handles_equal_those_of_celery(server, app_settings):
    tasks = [make_task(kind, server, app_settings) for kind in (celery.Celery, Celery)]

    def observe(task, args, kwargs, options, edit, in_a_task):
        request = celery.app.task.Context(
            id="running", root_id="first", called_directly=False, delivery_info={"priority": 6}
        )
        with listening(edit) as heard, as_part_of(task if in_a_task else None, request):
            try:
                result = task.apply_async(args, kwargs, task_id="id", **deepcopy(options))
                outcome = (result.id, result.ignored)
            except (EncodeError, UnicodeError, AttributeError) as error:
                outcome = type(error)
        return outcome, take_messages(server, task.app), heard, [child.id for child in request.children]

    @settings(max_examples=100 if app_settings else 400)
    @given(
        st.lists(values, max_size=3).map(tuple),
        st.dictionaries(st.sampled_from("abc"), values, max_size=2),
        st.builds(
            dict.__or__, some_of(OPTIONS, 4), st.one_of(*[st.builds(dict)] * 4, some_of(RARE_OPTIONS, 1))
        ),
        st.sampled_from(RECEIVERS),
        st.booleans(),
    )
    def compare(args, kwargs, options, edit, in_a_task):
        stock, ours = (observe(task, args, kwargs, options, edit, in_a_task) for task in tasks)
        assert ours == stock
        assert ours[1] or isinstance(ours[0], type)

    compare()


@pytest.mark.parametrize(
    "options", [{}, {"queue": "<id>"}, {"priority": 7, "time_limit": 5, "ignore_result": True}]
)
def test_delay_and_delay_many_on_a_checked_task_send_celerys_messages(server, options):
    @task(name="checked", **options)
    def checked(*args: SkipValidation[Any], **kwargs: SkipValidation[Any]): ...

    stock, ours = (make_task(kind, server, {}).app.tasks["checked"] for kind in (celery.Celery, Celery))

    def observe(send):
        try:
            result = send()
        except (EncodeError, UnicodeError) as error:
            return type(error)
        return result.ignored, repr(take_messages(server, result.app)).replace(result.id, "id")

    @settings(max_examples=150)
    @given(
        st.lists(values, max_size=3).map(tuple), st.dictionaries(st.sampled_from("abc"), values, max_size=2)
    )
    def compare(args, kwargs):
        assert observe(lambda: ours.delay(*args, **kwargs)) == observe(lambda: stock.delay(*args, **kwargs))
        assert observe(lambda: ours.delay_many([args])[0]) == observe(lambda: stock.delay(*args))

    compare()
    assert bool(ours.beatqueue_direct.stencil) == ("queue" not in options)


@pytest.mark.parametrize("hook", ["task", "base", "app", "Celery", "signal"])
def test_whatever_hooks_into_a_send_sees_the_next_delay(server, hook):
    @task(name="checked")
    def checked(): ...

    ours = make_task(Celery, server, {}).app.tasks["checked"]
    ours.delay()
    seen = mock.Mock()
    with {
        "task": lambda: mock.patch.object(ours, "apply_async", seen),
        "base": lambda: mock.patch.object(celery.Task, "apply_async", seen),
        "app": lambda: mock.patch.object(ours.app, "send_task", seen),
        "Celery": lambda: mock.patch.object(celery.Celery, "send_task", seen),
        "signal": lambda: listening(lambda **_: seen()),
    }[hook]():
        ours.delay()
    assert seen.call_count == 1
    take_messages(server, ours.app)


def test_an_ordinary_call_does_not_have_celery_build_its_message(server):
    task = make_task(Celery, server, SETTINGS[1])
    task.delay()
    with mock.patch.object(task.app.amqp, "send_task_message", side_effect=AssertionError):
        task.delay(1, a=[NOW])
        task.apply_async(countdown=1, headers={"a": 1}, link=task.s())
    assert [len(messages) for messages in take_messages(server, task.app).values()] == [3]


def test_a_changed_setting_applies_to_the_next_call(server):
    source = SimpleNamespace()
    work = make_task(Celery, server, {})
    work.app.add_defaults(source)
    work.delay()
    work.app.conf.task_default_queue = "second"
    work.delay()
    assert take_messages(server, work.app).keys() == {b"celery", b"second"}
    source.task_always_eager = True
    assert work.delay().successful()


@settings(max_examples=500)
@given(st.lists(values, max_size=4).map(tuple), st.sampled_from([1024, 40, None]))
@example(([[1], [2], [3], {"a": [1]}], [[1]], (1,)), 1024)
def test_the_quick_repr_is_celerys(args, limit):
    assert shown(args, is_simple(args), limit, 3) == saferepr(args, limit)


def test_ids_are_distinct_random_uuids():
    series = IdSeries()
    ids = [new_id() for _ in range(200)] + [series[index] for index in range(200)] + [IdSeries()[0]]
    assert len(set(ids)) == len(ids)
    assert all(str(UUID(each)) == each and UUID(each).version == 4 for each in ids)
