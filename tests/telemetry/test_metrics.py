import signal
import time
from collections import Counter
from datetime import datetime

import pytest
from opentelemetry.semconv._incubating.attributes import messaging_attributes
from opentelemetry.semconv._incubating.metrics import messaging_metrics
from opentelemetry.semconv.attributes.error_attributes import ERROR_TYPE

from beatqueue.schedule.clock import DAY, HOUR, SECOND
from beatqueue.schedule.triggers import Cron, Interval
from beatqueue.telemetry import labels, names
from beatqueue.telemetry.observer import count_slots
from beatqueue.testing.waiting import wait_for
from tests.telemetry import shop

DEPTH, AGE = "beatqueue.queue.depth", "beatqueue.queue.oldest_age"
LAG, MISSED = "beatqueue.scheduler.lag", "beatqueue.scheduler.missed_slots"


def test_one_process_at_a_time_reports_the_queues(project, collector):
    shop.write(project)
    workers = [project.worker(pool=pool, env=collector.env) for pool in ("prefork", "solo", "solo")]
    source = """
    for countdown in (None, None, None, 600):
        add.apply_async(queue="idle", countdown=countdown)
    """
    shop.run(project, source)
    for leave in ("stop", "kill", None):
        collector.wait_for_total(DEPTH, 3, queue="idle", state="ready")
        collector.wait_for_total(DEPTH, 1, queue="idle", state="delayed")
        assert 0 < collector.total(AGE, queue="idle") < 180
        [pid] = {resource["process.pid"] for resource, *_ in collector.points(DEPTH)}
        [reporter] = [worker for worker in workers if worker.pid == pid]
        if leave:
            getattr(reporter, leave)()
            wait_for(
                lambda pid=pid: any(
                    resource["process.pid"] != pid for resource, *_ in collector.points(DEPTH)
                ),
                "another reporter",
            )
            collector.forget(pid)


def test_a_lost_workers_tasks_count_once_as_redelivered_or_dead(project, collector):
    shop.write(project, broker_transport_options={"lease_seconds": 2})
    doomed = project.worker(pool="threads")
    shop.run(project, "late.delay('go'); early.delay('go')")
    project.wait_for_records("held", 2)
    project.worker(env=collector.env)
    doomed.kill()
    project.open("go")
    collector.wait_for_total("beatqueue.tasks.redelivered", 1, task_name="shop.late")
    collector.wait_for_total("beatqueue.tasks.dead", 1, task_name="shop.early", reason="worker-lost")
    collector.wait_for_total("beatqueue.tasks.failed", 1)
    collector.wait_for_total(DEPTH, 1, state="dead")
    assert collector.total("beatqueue.tasks.dead") == 1


def test_the_wait_runs_from_the_send_or_the_eta(project, collector):
    shop.write(project)
    source = """
    add.delay()
    time.sleep(1)
    began = time.time()
    inner.apply_async(countdown=2)
    print(began + 2)
    """
    eta = float(shop.run(project, source))
    project.worker(env=collector.env)
    collector.wait_for_total("beatqueue.task.wait.duration", 2)
    [(*_, queued)] = collector.points("beatqueue.task.wait.duration", task_name="shop.add")
    [(*_, delayed)] = collector.points("beatqueue.task.wait.duration", task_name="shop.inner")
    [run] = collector.wait_for_spans("process celery", "shop.inner")
    assert queued.sum > 1
    assert delayed.sum <= run.end_time_unix_nano / 1e9 - eta


def test_series_stay_bounded_whatever_the_messages_name(project, collector):
    shop.write(project)
    source = """
    configure("web")
    for number in range(1200):
        app.send_task(f"task{number}", queue=f"queue{number % 150}")
    """
    shop.run(project, source, collector.patient_env | {"OTEL_TRACES_SAMPLER": "always_off"})
    series = [found for _, found, _ in collector.points("messaging.client.sent.messages")]
    assert collector.total("messaging.client.sent.messages") == 1200
    assert len({found[names.DESTINATION] for found in series}) == labels.MAX_QUEUES + 1
    assert Counter(found[names.TASK] == labels.OTHER for found in series)[False] == labels.MAX_TASKS


def test_a_scheduler_reports_its_lag_and_each_slot_that_it_missed(project, collector):
    schedule = {"often": {"task": "shop.add", "schedule": 0.25}}
    shop.write(project, beat_scheduler="beatqueue:Scheduler", beat_schedule=schedule)
    beat = project.start("celery", "beat", env=collector.env)
    wait_for(lambda: collector.total(LAG, task_name="shop.add") and collector.total(DEPTH), "a slot")
    beat.signal(signal.SIGSTOP)
    # Longer than a slot can be merely late.
    time.sleep(3)
    beat.signal(signal.SIGCONT)
    wait_for(lambda: collector.total(MISSED), "missed slots")
    beat.stop()

    slots = sorted({datetime.fromisoformat(span["beatqueue.scheduled_at"]) for span in collector.spans})
    assert collector.total(LAG) == collector.total(DEPTH, state="ready") == len(slots)
    passed = round((slots[-1] - slots[0]).total_seconds() / 0.25) + 1
    assert collector.total(MISSED, task_name="shop.add") == passed - len(slots) >= 8
    [(*_, lag)] = collector.points(LAG)
    assert 0 < lag.min < 2


@pytest.mark.parametrize(
    ("trigger", "last", "count"),
    [
        (Interval(SECOND), 0, 1),
        (Interval(SECOND), 9 * SECOND, 10),
        (Interval(SECOND), 365 * DAY, 365 * 86400 + 1),
        (Cron("UTC", minutes=(0,), hours=(0, 1, 9)), 10 * DAY + HOUR, 32),
    ],
)
def test_a_series_of_missed_slots_counts_each_slot(trigger, last, count):
    assert count_slots(trigger, 0, last) == count


def test_names_are_those_of_the_semantic_conventions(project, collector):
    shop.write(project)
    worker = project.worker(env=collector.patient_env)
    shop.run(project, "configure('web'); add.delay()", collector.env)
    project.wait_for_records("add")
    worker.stop()
    used = {item.key for span in collector.spans for item in span.attributes}
    used |= {name for _, metrics in collector.latest.values() for name in metrics}
    known = [*vars(messaging_attributes).values(), *vars(messaging_metrics).values()]
    assert len(standard := [name for name in used if name.startswith("messaging.")]) == 11
    assert [name for name in standard if name not in known] == []
    assert names.ERROR_TYPE == ERROR_TYPE
