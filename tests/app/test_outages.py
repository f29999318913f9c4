"""Senders fail fast, and workers wait."""

import gc
import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import celery
import pytest
from celery import chord
from kombu import pools
from kombu.exceptions import OperationalError

from beatqueue import Celery
from beatqueue.app.defaults import Process
from beatqueue.broker.dead_letters import boxes
from beatqueue.testing.waiting import wait_for
from tests.tasks.isolation import own_apps
from tests.tasks.result_backend import listening_for_results

# Celery has no way to close the result backend of a thread that has ended.
pytestmark = pytest.mark.filterwarnings("ignore:unclosed <socket:ResourceWarning")

THREADS = 50
PUBLISH_TIMEOUT = 1
LOADER = {"CELERY_LOADER": "beatqueue:Loader"}

FAULTS = {
    "refuses": lambda valkey: valkey.kill(),
    "freezes": lambda valkey: valkey.process.signal(signal.SIGSTOP),
    "is full": lambda valkey: valkey.client.config_set("maxmemory", 1),
}


@pytest.fixture(autouse=True)
def _not_a_worker(monkeypatch):
    monkeypatch.setattr(Process, "is_worker", False)
    with own_apps():
        yield
    # Lets go of an app that the test made current.
    celery.Celery(set_as_current=True).close()
    pools.reset()
    gc.collect()


def make_task(valkey, **settings):
    app = Celery("shop", broker=valkey.url, set_as_current=False)
    app.conf.update(broker_transport_options={"publish_timeout": PUBLISH_TIMEOUT}, **settings)

    @app.task(shared=False, lazy=False)
    def nothing(): ...

    return nothing


def limit():
    """Two timeouts in a row must fail the test, and a loaded machine must not."""
    return PUBLISH_TIMEOUT + 0.8 * max(1, os.getloadavg()[0] / os.process_cpu_count())


def seconds_to_fail(send):
    started = time.monotonic()
    with pytest.raises(OperationalError):
        send()
    return time.monotonic() - started


@pytest.mark.parametrize("results", ["no results", "results", "one shared backend"])
@pytest.mark.parametrize("warm", [False, True], ids=["cold", "warm"])
@pytest.mark.parametrize("fault", FAULTS)
def test_fifty_threads_each_fail_within_the_publish_timeout(valkey, fault, warm, results):
    backend = None if results == "no results" else valkey.url
    task = make_task(
        valkey, result_backend=backend, result_backend_thread_safe=results == "one shared backend"
    )
    together = threading.Barrier(THREADS, action=lambda: FAULTS[fault](valkey), timeout=60)

    def send(number):
        kept = task.delay() if warm else task.backend
        together.wait()
        # An expiry takes Celery's own way of building a message.
        waits = [seconds_to_fail(lambda: task.apply_async(expires=60 if number % 2 else None))]
        del kept
        return waits + [seconds_to_fail(task.delay)] * warm

    with ThreadPoolExecutor(THREADS) as threads:
        assert max(map(max, threads.map(send, range(THREADS)))) < limit()


@pytest.mark.parametrize("fault", FAULTS)
def test_a_chord_fails_as_fast(valkey, fault):
    task = make_task(valkey, result_backend=valkey.url)
    task.app.set_current()
    FAULTS[fault](valkey)
    assert seconds_to_fail(chord([task.si(), task.si()], task.si()).delay) < limit()


def test_a_result_that_was_pending_through_an_outage_still_arrives(valkey):
    task = make_task(valkey, result_backend=valkey.url)
    pending = task.delay()
    valkey.kill()
    for _ in range(3):
        seconds_to_fail(task.delay)
    valkey.start()
    finish = threading.Timer(0.3, lambda: task.backend.mark_as_done(pending.id, 7))
    assert pending.get(timeout=30, on_interval=lambda: finish.ident or finish.start()) == 7


SLOW = """
@app.task
def slow():
    record("started")
    hold("finish")
    return 7
"""


@pytest.mark.parametrize("fault", ["refuses", "is full"])
def test_a_worker_does_not_lose_a_result_to_the_server(project, valkey, fault):
    shop = project.define(SLOW, broker_transport=None, result_backend=valkey.url, task_ignore_result=False)
    task_id = shop.slow.apply_async(ignore_result=False, task_id="id").id
    shop.app.backend.result_consumer.stop()
    settings = {"broker_transport": "beatqueue:Transport"}
    worker = project.worker(pool="prefork", concurrency=1, env=LOADER, settings=settings)
    project.wait_for_records("started")
    FAULTS[fault](valkey)
    project.open("finish")
    if fault == "refuses":
        worker.wait_for_output("waiting for the result backend")
        valkey.start()
    key = f"celery-task-meta-{task_id}"
    assert b'"result": 7' in wait_for(lambda: valkey.client.get(key), "the result")
    assert valkey.client.ttl(key) > 0


CANVASES = """
from celery import chord

@app.task
def add(*numbers):
    return sum(numbers)

@app.task
def total(numbers):
    record("total", sum(numbers))

@app.task
def fan_out():
    chord([add.s(10), add.s(20)], total.s()).delay()
"""


@pytest.mark.parametrize("start", ["fork", "spawn", "loader"])
def test_a_full_server_fails_no_task_that_succeeded(project, valkey, start):
    shop = project.define(CANVASES, result_backend=valkey.url)
    with listening_for_results(shop.app):
        results = [shop.add.delay(number) for number in range(3)]
        results += [(shop.add.s(1) | shop.add.s(2)).delay(), shop.fan_out.delay()]
        results.append(chord([shop.add.s(1), shop.add.s(2)], shop.total.s()).delay())
        valkey.client.config_set("maxmemory", 500_000)
        # Celery 5.6 has no such setting, and forks.
        settings = {"worker_pool_start_method": "spawn"} if start == "spawn" else {}
        project.worker(pool="prefork", settings=settings, env=LOADER if start == "loader" else {})
        assert [result.get(30) for result in results] == [0, 1, 2, 3, None, None]
        assert sorted(project.wait_for_records("total", 2)) == [3, 30]
    assert not boxes(shop.app.connection_for_write().transport.server)


def test_a_worker_refuses_a_url_that_turns_the_transport_off(project, tmp_path):
    project.write("import beatqueue.app.celery_command", broker_url=f"redis+socket://{tmp_path}/none.sock")
    worker = project.worker(wait=False)
    assert worker.wait() == 1
    assert "unix:///path" in worker.output
