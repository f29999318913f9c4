"""Every instrument but the queues' gauges, on whichever providers are in use."""

import sys

from opentelemetry.metrics import Histogram, Meter, NoOpMeter
from opentelemetry.trace import Tracer

from beatqueue.telemetry.tally import Tally

# The conventions' boundaries end at 10 s, which is short for tasks.
BUCKET_SECONDS = (
    *(0.005, 0.01, 0.025, 0.05, 0.075, 0.1, 0.25, 0.5, 0.75, 1, 2.5, 5, 7.5, 10),
    *(30, 60, 120, 300, 900, 1800, 3600),
)

sent = Tally("messaging.client.sent.messages", "{message}", "Tasks that a producer tried to send.")
consumed = Tally("messaging.client.consumed.messages", "{message}", "Runs that started.")
completed = Tally("beatqueue.tasks.completed", "{task}", "Runs that succeeded.")
failed = Tally("beatqueue.tasks.failed", "{task}", "Runs that failed, and are not retried.")
retried = Tally("beatqueue.tasks.retried", "{task}", "Runs that ended in a retry.")
dead = Tally("beatqueue.tasks.dead", "{task}", "Tasks that became dead letters.")
redelivered = Tally("beatqueue.tasks.redelivered", "{task}", "Runs of a task that had been put back.")
missed = Tally("beatqueue.scheduler.missed_slots", "{slot}", "Slots that were too late to send.")
run_time: Histogram
wait_time: Histogram
scheduler_lag: Histogram
tracer: Tracer | None = None


def use_meter(meter: Meter) -> None:
    global run_time, wait_time, scheduler_lag
    for tally in (sent, consumed, completed, failed, retried, dead, redelivered, missed):
        tally.report_to(meter)
    run_time = _seconds(meter, "messaging.process.duration", "How long a run took.")
    wait_time = _seconds(meter, "beatqueue.task.wait.duration", "From a task's send, or ETA, to its start.")
    scheduler_lag = _seconds(meter, "beatqueue.scheduler.lag", "From a slot's time to its send.")


def own_tracer() -> Tracer | None:
    """None also while opentelemetry-instrumentation-celery makes the same spans."""
    instrumentor = getattr(
        sys.modules.get("opentelemetry.instrumentation.celery"), "CeleryInstrumentor", None
    )
    return None if instrumentor and instrumentor().is_instrumented_by_opentelemetry else tracer


def _seconds(meter: Meter, name: str, description: str) -> Histogram:
    return meter.create_histogram(name, "s", description, explicit_bucket_boundaries_advisory=BUCKET_SECONDS)


use_meter(NoOpMeter("beatqueue"))
