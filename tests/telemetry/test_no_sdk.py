from tests.telemetry import shop

LOOK = """
import sys
from celery import signals


def look():
    names = ("before_task_publish", "after_task_publish", "task_prerun", "task_postrun", "task_failure")
    receivers = [receiver for name in names for receiver in getattr(signals, name)._live_receivers(None)]
    ours = [receiver.__name__ for receiver in receivers if "telemetry" in receiver.__module__]
    return [ours, "beatqueue.telemetry.wiring" in sys.modules]


@app.task
def report():
    record("look", look())
"""


def test_nothing_is_connected_or_imported_until_a_provider_is_set(project):
    shop.write(project, LOOK, fast=True)
    project.worker(pool="prefork", concurrency=1)
    source = """
    report.delay()
    import opentelemetry.sdk.metrics, opentelemetry.sdk.trace
    checked.delay(1)
    print(look(), checked.beatqueue_direct.stencil is not None)
    """
    assert shop.run(project, source) == "[[], False] True\n"
    assert project.wait_for_records("look") == [[[], False]]


def test_a_disabled_sdk_connects_nothing(project, collector):
    shop.write(project, LOOK, fast=True)
    env = collector.env | {"OTEL_SDK_DISABLED": "true"}
    source = "import logging; logging.disable(); configure('web'); checked.delay(1); print(look()[0])"
    assert shop.run(project, source, env) == "[]\n"


def test_the_apis_private_names_still_tell_of_a_provider(project):
    shop.write(project)
    source = """
    from beatqueue.telemetry.otel_internals import *
    seen = []
    on_provider_set(lambda: seen.append([global_provider(TRACES), global_provider(METRICS)]))
    from opentelemetry import metrics, trace
    lent, tracers = trace.NoOpTracerProvider(), trace.NoOpTracerProvider()
    meters = metrics.NoOpMeterProvider()
    lend_provider(TRACES, lent)
    assert trace.get_tracer_provider() is lent
    trace.set_tracer_provider(tracers)
    lend_provider(METRICS, lent := metrics.NoOpMeterProvider())
    assert metrics.get_meter_provider() is lent
    metrics.set_meter_provider(meters)
    print(seen == [[tracers, None], [tracers, meters]], type(trace.__loader__).__name__)
    """
    assert shop.run(project, source) == "True SourceFileLoader\n"
