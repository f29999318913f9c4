import socket

import pytest

from beatqueue.telemetry import environment
from tests.telemetry import shop


@pytest.mark.parametrize("collector", ["grpc", "http/protobuf"], indirect=True)
def test_children_that_are_replaced_export_all_of_theirs_and_none_of_their_parents(project, collector):
    shop.write(project)
    env = collector.env | {
        "OTEL_RESOURCE_ATTRIBUTES": "service.instance.id=pod",
        "OTEL_SERVICE_NAME": "billing",
    }
    worker = project.worker("--max-tasks-per-child=2", pool="prefork", env=env)
    shop.run(project, "expected.delay()")
    collector.wait_for_total("beatqueue.tasks.dead", 1)
    shop.run(project, "for number in range(6): add.delay(number)")
    assert len(set(project.wait_for_records("add", 6))) >= 3
    assert worker.stop() == 0
    assert len(collector.find("process celery", "shop.add")) == 6
    assert collector.total("beatqueue.tasks.completed") == 6
    assert collector.total("beatqueue.tasks.dead") == 1
    assert {span.resource["service.name"] for span in collector.spans} == {"billing"}


@pytest.mark.parametrize("collector", ["grpc"], indirect=True)
def test_a_gevent_worker_exports_by_grpc(project, collector):
    shop.write(project)
    worker = project.worker(pool="gevent", env=collector.env)
    shop.run(project, "add.delay(1)")
    collector.wait_for_spans("process celery")
    collector.wait_for_total("beatqueue.tasks.completed", 1)
    assert worker.stop() == 0


def test_a_spawned_child_exports(project, collector):
    shop.write(
        project,
        "import billiard; billiard.set_start_method('spawn', force=True)",
        worker_pool_start_method="spawn",
        worker_proc_alive_timeout=60,
    )
    # Celery 5.6 cannot run a task in a spawned child without it.
    env = collector.env | {"FORKED_BY_MULTIPROCESSING": "1"}
    worker = project.worker(pool="prefork", concurrency=1, env=env)
    shop.run(project, "add.delay(1)")
    [span] = collector.wait_for_spans("process celery")
    assert span.resource["process.pid"] == project.records("add")[0] != worker.pid


WHEN = {
    "import": "configure('own')",
    "worker_process_init": "worker_process_init.connect(lambda **_: configure('own'), weak=False)",
    "the first task": "task_prerun.connect(lambda **_: configure('own'), weak=False)",
}


@pytest.mark.parametrize("when", WHEN)
def test_the_apps_own_providers_are_used_and_flushed(project, collector, when):
    shop.write(project, f"from celery.signals import task_prerun, worker_process_init\n{WHEN[when]}")
    worker = project.worker(pool="prefork", concurrency=1, env=collector.patient_env)
    shop.run(project, "inner.delay()", collector.env)
    project.wait_for_records("inner")
    worker.stop()
    [run], [query] = collector.find("process celery"), collector.find("query")
    assert run.resource["service.name"] == query.resource["service.name"] == "own"
    [(resource, _, point)] = collector.points("beatqueue.tasks.completed")
    assert (resource["service.name"], point.as_int) == ("own", 1)
    assert "Overriding" not in worker.output


def test_a_collector_that_never_answers_stops_neither_tasks_nor_the_exit(project):
    shop.write(project)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        env = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{silent.getsockname()[1]}",
            "OTEL_EXPORTER_OTLP_TIMEOUT": "600",
        }
        worker = project.worker(pool="prefork", concurrency=1, env=env)
        shop.run(project, "add.delay(1)")
        project.wait_for_records("add")
        assert worker.stop() == 0
    assert "The last telemetry was not exported" in worker.output


def test_a_slip_in_one_variable_is_explained_and_spares_the_rest(project, collector):
    shop.write(project)
    env = collector.env | {
        "OTEL_EXPORTER_OTLP_METRICS_PROTOCOL": "htp",
        "OTEL_TRACES_EXPORTER": " OTLP ",
        "OTEL_EXPORTER_OTLP_HEADERS": "x-team=billing",
        "OTEL_EXPORTER_OTLP_COMPRESSION": "gzip",
    }
    worker = project.worker(env=env)
    shop.run(project, "add.delay(1)")
    collector.wait_for_spans("process celery")
    assert collector.headers[0]["x-team"] == "billing"
    assert "metrics are not exported. The OTLP protocol is 'htp'. Set" in worker.output


@pytest.mark.parametrize(
    ("variables", "exporters", "protocol"),
    [
        ({}, [], "http/protobuf"),
        ({"SERVICE_NAME": "shop"}, [], "http/protobuf"),
        ({"EXPORTER_OTLP_ENDPOINT": "http://collector:4318"}, ["otlp"], "http/protobuf"),
        ({"EXPORTER_OTLP_TRACES_ENDPOINT": "http://collector:4317/"}, ["otlp"], "grpc"),
        ({"EXPORTER_OTLP_METRICS_ENDPOINT": "http://collector:4317"}, [], "http/protobuf"),
        ({"EXPORTER_OTLP_ENDPOINT": "http://collector", "TRACES_EXPORTER": "None"}, [], "http/protobuf"),
        ({"EXPORTER_OTLP_ENDPOINT": "http://collector", "SDK_DISABLED": "TRUE"}, [], "http/protobuf"),
        (
            {"TRACES_EXPORTER": "otlp, console,", "EXPORTER_OTLP_PROTOCOL": "gRPC"},
            ["otlp", "console"],
            "grpc",
        ),
    ],
)
def test_the_standard_variables_choose_the_exporters(monkeypatch, variables, exporters, protocol):
    for name, value in variables.items():
        monkeypatch.setenv(f"OTEL_{name}", value)
    assert (environment.exporters("TRACES"), environment.protocol("TRACES")) == (exporters, protocol)
