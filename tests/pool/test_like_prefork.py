"""What Celery promises on prefork, where the parent sees every task."""

import os
import signal

import psutil
import pytest
from celery.events import EventReceiver
from celery.exceptions import SoftTimeLimitExceeded, TimeLimitExceeded

from beatqueue.testing.waiting import wait_for
from tests.worker.shop import SHOP

QUICK = """
@app.task(bind=True)
def quick(self, name=None, fails=False, gate=None):
    if gate:
        record("started", name)
        hold(gate)
    if fails:
        raise ValueError(name)
    record("quick", [name, os.getpid()])
"""

SIGNALS = """
from celery import signals

for name in ("task_received", "task_prerun", "task_postrun", "task_success", "task_failure", "task_revoked",
             "worker_process_init", "worker_process_shutdown"):
    getattr(signals, name).connect(lambda name=name, **_: record("signals", name), weak=False)
"""


def start(project, *arguments, **options):
    """Below INFO, so that quick tasks go the short way."""
    worker = project.worker(*arguments, pool="beatqueue", log_level="WARNING", **options)
    worker.inspect = project.shop.app.control.inspect([worker.name], timeout=20)
    wait_for(lambda: project.shop.app.control.ping([worker.name], timeout=1))
    return worker


def children_of(worker):
    return worker.inspect.stats()[worker.name]["pool"]["processes"]


def test_a_task_sees_the_same_request_by_either_way_as_on_prefork(project):
    source = """
        @app.task(bind=True)
        def look(self, *args, **kwargs):
            request = {**vars(self.request), "headers": self.request.headers}
            for name in ("hostname", "id", "root_id", "correlation_id", "_protected"):
                request[name] = name in request
            request["properties"] = sorted(request["properties"])
            record("requests", json.loads(json.dumps(request, default=repr)))
    """
    shop = project.define(source)

    def send_all():
        for options in [{}, {}, {"headers": {"tenant": "acme"}, "priority": 1}, {"time_limit": 60}] * 5:
            shop.look.apply_async((1, [2**70, 0.1]), {"é": None}, **options)

    send_all()
    prefork = project.worker(pool="prefork", concurrency=1)
    expected = project.wait_for_records("requests", 20)
    prefork.stop()
    send_all()
    start(project, concurrency=1)
    assert project.wait_for_records("requests", 40)[20:] == expected


def test_quick_tasks_that_fail_expire_or_are_revoked_end_as_they_should(project, valkey):
    shop = project.define(QUICK, result_backend=valkey.url)
    for number in range(300):
        shop.quick.apply_async((number,), ignore_result=True)
        if number == 200:
            failed, revoked = shop.quick.delay("failed", fails=True), shop.quick.delay("revoked")
            expired = shop.quick.apply_async(("expired",), expires=0.001)
    revoked.revoke()
    worker = start(project)

    assert sorted(name for name, _ in project.wait_for_records("quick", 300)) == list(range(300))
    assert project.wait_for_dead() == {failed.id: "failed"}
    assert (failed.state, revoked.state, expired.state) == ("FAILURE", "REVOKED", "REVOKED")
    wait_for(lambda: worker.inspect.stats()[worker.name]["total"] == {"shop.quick": 301})


def test_no_task_waits_behind_one_that_turns_out_slow(project):
    shop = project.define(QUICK)
    for number in range(1000):
        shop.quick.delay(number, gate="go" if number == 500 else None)
    start(project)

    assert len(project.wait_for_records("quick", 999)) == 999
    project.open("go")
    assert sorted(name for name, _ in project.wait_for_records("quick", 1000)) == list(range(1000))


def test_inspect_sees_a_task_that_holds_the_interpreter(project):
    shop = project.define(SHOP)
    worker = start(project)
    result = shop.hog.delay("busy", 600)
    project.wait_for_records("started")

    (active,) = worker.inspect.active()[worker.name]
    assert (active["id"], active["name"], active["args"]) == (result.id, "shop.hog", ["busy", 600])
    assert active["worker_pid"] in children_of(worker)
    assert worker.inspect.query_task(result.id)[worker.name][result.id][0] == "active"
    assert worker.inspect.reserved() == {worker.name: []}
    assert worker.inspect.stats()[worker.name]["total"] == {"shop.hog": 1}


@pytest.mark.parametrize("number", ["TERM", "KILL"])
def test_terminate_ends_that_task_alone_and_the_child_is_replaced(project, valkey, number):
    shop = project.define(SHOP, result_backend=valkey.url)
    worker = start(project)
    doomed, stamped = shop.late.delay("doomed", "never"), shop.early.s("stamped", "never")
    stamped.stamp(campaign="spring")
    stamped = stamped.delay()
    project.wait_for_records("started", 2)
    doomed.revoke(terminate=True, signal=number)
    assert shop.late.delay("next").get(timeout=30) == "next"
    assert stamped.state == "PENDING"
    shop.app.control.revoke_by_stamped_headers({"campaign": "spring"}, terminate=True, signal=number)

    wait_for(lambda: (doomed.state, stamped.state) == ("REVOKED", "REVOKED") and not project.leased())
    wait_for(lambda: len(children_of(worker)) == 2)
    assert (project.dead(), len(project.records("started"))) == ([], 3)


def test_time_limits_hold_for_quick_tasks_and_for_one_that_ignores_signals(project, valkey):
    source = """
@app.task
def deaf():
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    hold("never")
"""
    shop = project.define(SHOP + QUICK + source, result_backend=valkey.url)
    for number in range(50):
        shop.quick.delay(number)
    soft = shop.quick.delay("soft", gate="never")
    start(project, "--soft-time-limit=1")
    with pytest.raises(SoftTimeLimitExceeded):
        soft.get(timeout=30)
    with pytest.raises(TimeLimitExceeded):
        shop.deaf.apply_async(time_limit=0.3, soft_time_limit=600).get(timeout=30)
    assert shop.early.delay("next").get(timeout=30) == "next"
    assert set(project.wait_for_dead(2).values()) == {"failed"}


def test_a_lost_child_fails_its_early_ack_task_and_reruns_its_late_ack_one(project, valkey):
    shop = project.define(SHOP, result_backend=valkey.url)
    start(project)
    charge = shop.early.apply_async(("charge", "go"), link_error=shop.errback.s())
    shop.late.delay("report", "go")
    for pid in project.wait_for_records("pids", 2):
        os.kill(pid, signal.SIGKILL)
    project.open("go")

    assert project.wait_for_dead() == {charge.id: "worker-lost"}
    assert project.wait_for_records("finished") == ["report"]
    assert project.wait_for_records("errback") == ["WorkerLostError"]


def test_a_rate_limit_is_for_the_whole_worker_and_can_be_set_remotely(project):
    shop = project.define("@app.task\ndef limited(): record('times', time.monotonic())")
    worker = start(project, concurrency=3)
    assert shop.app.control.rate_limit(
        "shop.limited", "10/s", destination=[worker.name], reply=True, timeout=20
    )
    for _ in range(13):
        shop.limited.delay()
    times = sorted(project.wait_for_records("times", 13))
    assert times[-1] - times[2] > 0.8


def test_every_signal_is_sent(project):
    shop = project.define(QUICK + SIGNALS)
    for number in range(20):
        shop.quick.delay(number, fails=number == 19)
    shop.quick.delay().revoke()
    worker = start(project)
    wait_for(lambda: {"task_failure", "task_revoked"} <= set(project.records("signals")))
    assert worker.stop() == 0

    sent = project.records("signals")
    assert {name: sent.count(name) for name in sent} == {
        **dict.fromkeys(["task_received", "task_prerun", "task_postrun"], 20),
        **dict.fromkeys(["worker_process_init", "worker_process_shutdown"], 2),
        "task_success": 19,
        "task_failure": 1,
        "task_revoked": 1,
    }


def test_events_can_be_turned_on_and_tell_of_a_start_while_the_task_runs(project):
    shop = project.define(QUICK)
    worker = start(project, concurrency=1)
    for number in range(20):
        shop.quick.delay(number)
    project.wait_for_records("quick", 20)
    assert shop.app.control.enable_events(destination=[worker.name], reply=True, timeout=20)
    assert shop.app.control.ping([worker.name], timeout=20)
    kinds = []

    def note(event):
        kinds.append(event["type"])
        if event["type"] == "task-started":
            project.open("go")
        receiver.should_stop = event["type"] == "task-succeeded"

    with shop.app.connection() as connection:
        receiver = EventReceiver(connection, handlers={"*": note}, app=shop.app, routing_key="task.#")
        receiver.on_consume_ready = lambda *_, **__: shop.quick.apply_async(
            ("watched", False, "go"), countdown=0.2
        )
        receiver.capture(timeout=30)
    assert kinds == ["task-received", "task-started", "task-succeeded"]


@pytest.mark.parametrize(
    ("flag", "most"), [("--max-tasks-per-child=10", 10), ("--max-memory-per-child=1", 1)]
)
def test_children_are_replaced_after_so_many_tasks_or_so_much_memory(project, flag, most):
    shop = project.define(QUICK)
    for number in range(3 * most):
        shop.quick.delay(number)
    start(project, flag, concurrency=1)
    pids = [pid for _, pid in project.wait_for_records("quick", 3 * most)]
    assert [pids.count(pid) for pid in set(pids)] == [most] * 3


def test_the_pool_grows_shrinks_restarts_and_changes_its_queues_on_command(project):
    shop = project.define(SHOP, worker_pool_restarts=True)
    worker = start(project, concurrency=1)
    control, options = shop.app.control, {"destination": [worker.name], "reply": True, "timeout": 20}
    control.pool_grow(2, **options)
    control.add_consumer("extra", **options)
    for number in range(3):
        shop.early.apply_async((number, "go"), queue="extra")
    project.wait_for_records("started", 3)
    control.cancel_consumer("celery", **options)
    project.open("go")
    project.wait_for_records("finished", 3)

    control.pool_shrink(2, **options)
    (old,) = wait_for(lambda: len(pids := children_of(worker)) == 1 and pids)
    control.broadcast("pool_restart", **options)
    wait_for(lambda: children_of(worker) not in ([], [old]))
    shop.early.delay("cancelled")
    shop.early.apply_async(("restarted",), queue="extra", priority=9)
    assert project.wait_for_records("finished", 4)[3] == "restarted"


def test_autoscale_follows_the_backlog_from_no_children_and_back(project):
    shop = project.define(SHOP)
    worker = start(project, "--autoscale=3,0", env={"AUTOSCALE_KEEPALIVE": "0.5"})
    assert children_of(worker) == []
    for number in range(5):
        shop.early.delay(number, "go")
    project.wait_for_records("started", 3)
    assert len(children_of(worker)) == 3
    project.open("go")
    project.wait_for_records("finished", 5)
    wait_for(lambda: children_of(worker) == [])


def test_a_broadcast_a_custom_request_and_the_old_protocol_each_run_once(project):
    source = """
from celery.worker.request import Request
from kombu import Queue
from kombu.common import Broadcast

app.conf.task_queues = [Queue("celery"), Broadcast("everyone")]

class Watchful(Request):
    def on_accepted(self, *args, **kwargs):
        record("accepted")
        super().on_accepted(*args, **kwargs)

@app.task(Request=Watchful)
def watched():
    record("finished", "watched")
"""
    shop = project.define(SHOP + source)
    worker = start(project)
    shop.early.apply_async(("broadcast",), queue="everyone", compression="gzip")
    for _ in range(10):
        shop.watched.delay()
    project.start("celery", "call", "shop.early", "-a", '["v1"]', settings={"task_protocol": 1}).wait()

    project.wait_for_records("finished", 12)
    assert worker.stop() == 0
    assert sorted(project.records("finished")) == ["broadcast", "v1", *["watched"] * 10]
    assert len(project.records("accepted")) == 10


def test_a_term_to_the_whole_process_group_is_a_warm_shutdown(project):
    shop = project.define(SHOP)
    worker = start(project)
    family = psutil.Process(worker.pid).children()
    shop.early.delay("running", "go")
    project.wait_for_records("started")
    worker.signal_group(signal.SIGTERM)
    worker.wait_for_output("Warm shutdown")
    project.open("go")

    assert (worker.wait(), project.records("finished"), project.dead()) == (0, ["running"], [])
    assert not any(process.is_running() for process in family)


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"settings": {"broker_transport": "redis"}}, "another transport"),
        ({"env": {"USE_FAST_LOCALS": "1"}}, "USE_FAST_LOCALS"),
    ],
)
def test_what_cannot_work_is_refused_at_the_start_by_name(project, options, named):
    project.define(SHOP)
    worker = project.worker(pool="beatqueue", wait=False, **options)
    assert worker.wait() != 0
    assert f"beatqueue:Pool does not work with {named}" in worker.output


def test_django_closes_its_connections_between_tasks_and_async_tasks_can_use_its_orm(project):
    (project.directory / "site_settings.py").write_text(
        'DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": "site.sqlite3"}}'
    )
    project.write("""
        from asgiref.sync import sync_to_async
        from django.db import connection

        def query():
            was_open = connection.connection is not None
            connection.cursor().execute("SELECT 1")
            return was_open

        @app.task
        def blocking():
            record("was open", query())

        @app.task
        async def awaiting():
            await sync_to_async(query)()
            record("awaited")

        from celery.signals import worker_ready

        @worker_ready.connect
        def send(**_):
            for task in [blocking] * 20 + [awaiting] * 3:
                task.delay()
    """)
    worker = project.worker(
        pool="beatqueue", log_level="WARNING", env={"DJANGO_SETTINGS_MODULE": "site_settings"}
    )
    assert project.wait_for_records("was open", 20) == [False] * 20
    project.wait_for_records("awaited", 3)
    assert worker.stop() == 0
    assert "Traceback" not in worker.output


def test_a_receiver_that_the_parent_connects_late_is_called(project):
    source = """
from celery import signals

@signals.worker_ready.connect
def listen(**_):
    signals.task_received.connect(lambda request, **_: record("received", request.args), weak=False)
"""
    shop = project.define(SHOP + source)
    shop.early.delay("first")
    start(project)
    assert project.wait_for_records("received") == [["first"]]


@pytest.mark.parametrize("pool", ["beatqueue", "solo"])
def test_a_message_that_takes_long_to_read_is_fetched_once(project, valkey, pool):
    shop = project.define("@app.task\ndef size(rows): record('sizes', len(rows))")
    for count in (1, 1, 1, 200_000, 1):
        shop.size.delay([{"id": number, "name": "abc"} for number in range(count)])
    stored = valkey.client.memory_usage("celery", samples=0)
    project.worker(pool=pool, concurrency=1, log_level="WARNING")

    assert project.wait_for_records("sizes", 5) == [1, 1, 1, 200_000, 1]
    # It may go back behind the first task, which is not yet known to be quick, or on a busy machine.
    assert valkey.client.info()["total_net_output_bytes"] < 4.5 * stored


def test_a_process_that_a_task_forks_can_be_terminated_without_harm_to_the_child(project, valkey):
    source = """
        import billiard

        def idle():
            record("forked")
            hold("never")

        @app.task
        def forks():
            process = billiard.Process(target=idle)
            process.start()
            while not (HERE / "forked.records").exists():
                time.sleep(0.01)
            process.terminate()
            process.join(20)
            return [process.exitcode, os.getpid()]
    """
    shop = project.define(source, result_backend=valkey.url)
    worker = start(project, concurrency=1)
    code, pid = shop.forks.delay().get(timeout=30)
    assert (code, children_of(worker)) == (-signal.SIGTERM, [pid])
