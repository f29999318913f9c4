import pytest
from opentelemetry.proto.trace.v1.trace_pb2 import Span

from tests.support.project import POOLS
from tests.telemetry import shop

REQUEST = """
from opentelemetry import baggage, context
tracer = configure("web")
context.attach(baggage.set_baggage("tenant", "acme"))
with tracer.start_as_current_span("request"):
    order.delay()
"""


def lineage(collector, span):
    """The names from the root down to `span`."""
    by_id = {span.span_id: span for span in collector.spans}
    line = [span]
    while line[0].parent_span_id:
        line.insert(0, by_id[line[0].parent_span_id])
    assert len({span.trace_id for span in line}) == 1
    return [f"{span.name} {span.task or ''}".strip() for span in line]


@pytest.mark.parametrize("pool", POOLS)
def test_one_trace_runs_through_send_retry_and_child_and_is_flushed_at_exit(project, collector, pool):
    shop.write(project, fast=pool in ("prefork", "threads"))
    worker = project.worker(pool=pool, env=collector.patient_env)
    shop.run(project, REQUEST, collector.env)
    assert project.wait_for_records("inner") == ["acme"]
    assert worker.stop() == 0

    [query] = collector.find("query")
    assert lineage(collector, query) == [
        "request",
        *["send celery shop.order", "process celery shop.order"] * 2,
        *["send celery shop.inner", "process celery shop.inner"],
        "query",
    ]
    assert len(collector.spans) == 8
    first, second = collector.wait_for_spans("process celery", "shop.order")
    assert (first["celery.state"], first["error.type"], first.failed) == ("RETRY", "TimeoutError", True)
    assert (second["celery.state"], second["celery.retries"], second.failed) == ("SUCCESS", 1, False)
    assert (first.kind, first.resource["service.name"]) == (Span.SPAN_KIND_CONSUMER, "shop")
    assert [link.span_id for link in first.links] == [first.parent_span_id]
    sent = collector.wait_for_spans("send celery", "shop.order")[0]
    assert (sent.kind, sent["messaging.message.id"]) == (
        Span.SPAN_KIND_PRODUCER,
        first["messaging.message.id"],
    )
    assert (sent["messaging.operation.type"], sent["messaging.destination.name"]) == ("send", "celery")

    assert collector.total("messaging.client.sent.messages") == 3
    assert collector.total("beatqueue.tasks.completed") == 2
    assert collector.total("beatqueue.tasks.retried", task_name="shop.order", queue="celery") == 1
    assert collector.total("messaging.process.duration") == 3
    assert collector.total("beatqueue.task.wait.duration") == 3
    assert not any(word in worker.output for word in ("Traceback", "ERROR", "Overriding", "not exported"))


def test_every_way_to_send_joins_the_trace_even_if_the_sdk_comes_late(project, collector):
    shop.write(project, fast=True, result_backend=project.broker_url)
    project.worker(env=collector.env)
    source = """
    import asyncio
    from celery import chord
    checked.delay(0)
    with configure("web").start_as_current_span("request"):
        checked.delay(1)
        checked.delay_many([(2,), (3,)])
        asyncio.run(checked.adelay(4))
        app.send_task("shop.checked", (5,))
        (add.s(1) | add.s(2)).delay().get()
        chord([add.s(1), add.s(2)], checked.si(6)).delay().get()
    """
    shop.run(project, source, collector.env)
    runs = collector.wait_for_spans("process celery", at_least=11)
    collector.wait_for_spans("send celery", at_least=10)
    assert sorted(lineage(collector, span)[0] for span in runs) == [
        "process celery shop.checked",
        *["request"] * 10,
    ]


@pytest.mark.parametrize("fast", [False, True])
def test_the_first_send_is_traced_by_an_sdk_that_came_before_beatqueue(project, collector, fast):
    shop.write(project, fast=fast)
    before = "import os, signal\n" + shop.TASKS[shop.TASKS.index("def configure") :] + "configure('web')"
    shop.run(project, "checked.delay(1)", collector.env, before)
    assert [(span.name, span.task) for span in collector.spans] == [("send celery", "shop.checked")]


@pytest.mark.parametrize("fast", [False, True])
def test_a_send_that_fails_is_an_error_and_does_not_adopt_the_next(project, collector, valkey, fast):
    shop.write(project, fast=fast, broker_transport_options={"publish_timeout": 0.3})
    source = """
    from contextlib import suppress
    from kombu.exceptions import EncodeError, OperationalError
    configure("web")
    with suppress(EncodeError):
        add.delay(object())
    add.delay(1)
    app.connection().transport.server.call("CONFIG", "SET", "maxmemory", 1)
    with suppress(OperationalError):
        add.delay(1)
    """
    shop.run(project, source, collector.env)
    spans = collector.wait_for_spans("send celery")
    assert [(span["error.type"], span.parent_span_id) for span in spans] == [
        ("kombu.exceptions.EncodeError", b""),
        (None, b""),
        ("kombu.exceptions.OperationalError", b""),
    ]
    assert collector.total("messaging.client.sent.messages", type="kombu.exceptions.OperationalError") == 1


def test_failures_show_in_the_trace_without_arguments_or_secrets(project, collector):
    shop.write(project)
    project.worker(pool="prefork", concurrency=1, env=collector.env)
    source = """
    with configure("web").start_as_current_span("request"):
        crash.delay()
        stuck.delay()
        charge.delay({"number": 4111222233334444}, password="hunter2")
        expected.delay()
    for header in (7, ["a"], "00-zz", None):
        app.connection().Producer().publish(
            [[], {}, {}], routing_key="celery", headers={"task": "shop.add", "id": "x", "traceparent": header}
        )
    """
    shop.run(project, source, collector.env)
    [lost] = collector.wait_for_spans("fail celery", "shop.crash")
    assert (lineage(collector, lost)[0], lost["error.type"]) == (
        "request",
        "billiard.exceptions.WorkerLostError",
    )
    [stuck] = collector.wait_for_spans("fail celery", "shop.stuck")
    assert (stuck.trace_id, stuck["error.type"]) == (lost.trace_id, "billiard.exceptions.TimeLimitExceeded")
    [declined] = collector.wait_for_spans("process celery", "shop.charge")
    assert declined.status.message == "ValueError: Declined *** of *** at redis://shop:***@bank"
    [expected] = collector.wait_for_spans("process celery", "shop.expected")
    assert (expected["celery.state"], expected.failed) == ("FAILURE", False)
    assert not any(span.parent_span_id for span in collector.wait_for_spans("process celery", "shop.add", 4))

    collector.wait_for_total("beatqueue.tasks.failed", 4)
    collector.wait_for_total("beatqueue.tasks.dead", 3, reason="failed")
    collector.wait_for_total("beatqueue.tasks.dead", 1, reason="worker-lost", task_name="shop.crash")
    assert not any(secret in collector.raw.lower() for secret in (b"41112222", b"hunter2", b"sesame"))


def test_no_span_is_doubled_beside_the_celery_instrumentation(project, collector):
    source = """
    from opentelemetry.instrumentation.celery import CeleryInstrumentor
    CeleryInstrumentor().instrument()
    """
    shop.write(project, source, fast=True)
    worker = project.worker(pool="prefork", env=collector.env)
    shop.run(project, REQUEST, collector.env)
    project.wait_for_records("inner")
    worker.stop()
    [query] = collector.find("query")
    assert len(lineage(collector, query)) == len(collector.spans) == 8
    assert "beatqueue" not in {span.scope for span in collector.spans}
    assert collector.total("messaging.client.sent.messages") == 3
    assert collector.total("beatqueue.tasks.completed") == 2


def test_an_eager_task_is_a_span_of_its_caller(project, collector):
    shop.write(project, fast=True, task_always_eager=True)
    shop.run(project, 'with configure("web").start_as_current_span("request"): inner.delay()', collector.env)
    [query] = collector.find("query")
    assert [name.split()[0] for name in lineage(collector, query)] == ["request", "process", "query"]
    assert collector.total("beatqueue.tasks.completed") == 0


@pytest.mark.parametrize("embedded", [False, True])
def test_each_slot_starts_its_own_trace(project, collector, embedded):
    source = """
    from celery.signals import beat_init

    @beat_init.connect
    def leave_a_span_current(**_):
        from opentelemetry import context, trace
        stray = trace.NonRecordingSpan(trace.SpanContext(1, 1, False, trace.TraceFlags(1)))
        context.attach(trace.set_span_in_context(stray))
    """
    schedule = {"often": {"task": "shop.add", "schedule": 0.3}}
    shop.write(project, source, beat_scheduler="beatqueue:Scheduler", beat_schedule=schedule)
    env = collector.patient_env
    beat = [] if embedded else [project.start("celery", "beat", env=env)]
    worker = project.worker(*["-B"] * embedded, env=env)
    project.wait_for_records("add", 3)
    for process in (*beat, worker):
        process.stop()
    runs = collector.find("process celery")
    assert len({span.trace_id for span in runs}) == len(runs) >= 3
    assert all(
        lineage(collector, span) == ["send celery shop.add", "process celery shop.add"] for span in runs
    )
    assert all(span["beatqueue.scheduled_at"] for span in collector.find("send celery"))


def test_a_slot_that_cannot_be_sent_adopts_no_others_under_the_celery_instrumentation(project, collector):
    source = """
    from celery.beat import BeatLazyFunc
    from opentelemetry.instrumentation.celery import CeleryInstrumentor
    CeleryInstrumentor().instrument()
    app.conf.beat_schedule = {
        "broken": {"task": "shop.late", "schedule": 0.2, "args": [BeatLazyFunc(object)]},
        "often": {"task": "shop.add", "schedule": 0.2},
    }
    """
    shop.write(project, source, beat_scheduler="beatqueue:Scheduler")
    beat = project.start("celery", "beat", env=collector.env)
    beat.wait_for_output("could not be sent")
    sends = collector.wait_for_spans("apply_async/shop.add", at_least=4)
    assert not any(span.parent_span_id for span in sends)


def test_a_duplicate_is_no_error_and_a_replay_stays_in_its_trace(project, collector):
    shop.write(project, fast=True)
    source = """
    from contextlib import suppress
    from beatqueue.broker.errors import Duplicate
    with configure("web").start_as_current_span("request"):
        for task_id in ("first", "second"):
            with suppress(Duplicate):
                unique = {"key": "k", "until": "finished"}
                expected.apply_async(task_id=task_id, headers={"beatqueue_unique": unique})
    """
    shop.run(project, source, collector.env)
    sends = collector.wait_for_spans("send celery")
    assert [(span["beatqueue.duplicate_of"], span.failed) for span in sends] == [
        (None, False),
        ("first", False),
    ]
    project.worker(env=collector.env)
    collector.wait_for_total("beatqueue.tasks.dead", 1)
    shop.run(project, "from beatqueue import Queues; Queues(app).replay('first')")
    runs = collector.wait_for_spans("process celery", at_least=2)
    assert [span.parent_span_id for span in runs] == [sends[0].span_id] * 2


def test_async_tasks_side_by_side_keep_their_own_traces(project, collector):
    source = """
    import asyncio

    @task
    async def meet(number: int) -> None:
        record("met", number)
        while not (HERE / "go.gate").exists():
            await asyncio.sleep(0.01)
        await checked.adelay(number)
    """
    shop.write(project, source, fast=True)
    project.worker(pool="beatqueue", concurrency=1, env=collector.env)
    shop.run(project, "configure('web'); meet.delay_many([(1,), (2,), (3,)])", collector.env)
    project.wait_for_records("met", 3)
    project.open("go")
    children = collector.wait_for_spans("process celery", "shop.checked", 3)
    collector.wait_for_spans("process celery", "shop.meet", 3)
    assert len({span.trace_id for span in children}) == 3
    assert [len(lineage(collector, span)) for span in children] == [4] * 3


def test_a_lost_child_of_the_pool_shows_in_the_trace_and_counts_once(project, collector):
    shop.write(project)
    worker = project.worker(pool="beatqueue", concurrency=1, env=collector.env)
    shop.run(project, "configure('web'); crash.delay()", collector.env)
    [lost] = collector.wait_for_spans("fail celery")
    assert lineage(collector, lost) == ["send celery shop.crash", "fail celery shop.crash"]
    collector.wait_for_total("beatqueue.queue.depth", 1, state="dead")
    worker.stop()
    assert collector.total("beatqueue.tasks.dead") == collector.total("beatqueue.tasks.failed") == 1
