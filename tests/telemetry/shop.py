"""The app of these tests. A provider is for a whole process, so the test's own never gets one."""

import os
import subprocess
import sys
import textwrap

TASKS = """
from celery.exceptions import Ignore
from beatqueue import task


@app.task
def add(*numbers):
    record("add", os.getpid())
    return sum(numbers)


@app.task
def inner():
    from opentelemetry import baggage, trace

    with trace.get_tracer("shop").start_as_current_span("query"):
        record("inner", baggage.get_baggage("tenant"))


@app.task(bind=True)
def order(self):
    if not self.request.retries:
        raise self.retry(exc=TimeoutError("The bank is slow"), countdown=0.3)
    inner.delay()


@app.task
def charge(card, password):
    raise ValueError(f"Declined {card['number']} of {password.upper()} at redis://shop:sesame@bank")


@app.task(throws=(KeyError,))
def expected():
    raise KeyError("stock")


@app.task
def crash():
    os.kill(os.getpid(), signal.SIGKILL)


@app.task(time_limit=0.5)
def stuck():
    hold("never")


@app.task(acks_late=True)
def late(gate):
    record("held")
    hold(gate)


@app.task
def early(gate):
    record("held")
    hold(gate)


@task
def checked(number: int) -> None:
    record("checked", number)


def configure(name):
    from opentelemetry import metrics, trace
    from opentelemetry.exporter.otlp.proto.http.metric_exporter import OTLPMetricExporter
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.metrics import MeterProvider
    from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader
    from opentelemetry.sdk.resources import Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    assert "OTEL_EXPORTER_OTLP_ENDPOINT" in os.environ, "The exporters' default address is not the test's"
    resource = Resource.create({"service.name": name})
    provider = TracerProvider(resource=resource)
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    trace.set_tracer_provider(provider)
    metrics.set_meter_provider(MeterProvider([PeriodicExportingMetricReader(OTLPMetricExporter())], resource))
    return trace.get_tracer(name)
"""


def write(project, source="", fast=False, **settings):
    """With `fast`, the app is a `beatqueue.Celery`. Without, only the setting imports the transport."""
    tasks = TASKS if fast else TASKS.replace("from beatqueue import task", "task = app.task")
    project.write(tasks + textwrap.dedent(source), **settings)
    if fast:
        path = project.directory / "shop.py"
        path.write_text(path.read_text().replace("from celery import Celery", "from beatqueue import Celery"))


def run(project, source, env=None, before=""):
    """Run a producer to its end, and return what it printed."""
    done = subprocess.run(
        [sys.executable, "-c", f"{textwrap.dedent(before)}\nfrom shop import *\n{textwrap.dedent(source)}"],
        cwd=project.directory,
        env=os.environ | (env or {}),
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout
