"""The pytest plugin that runs inside Celery's suite: it records outcomes and checks the transport in use."""

import json
import os
from functools import partial
from pathlib import Path
from typing import Any

import pytest
from celery.concurrency import get_implementation
from kombu import Connection
from kombu.transport import get_transport_cls

TRANSPORT = os.environ["CONFORMANCE_TRANSPORT"]
POOL = os.environ["CONFORMANCE_POOL"] if TRANSPORT.startswith("beatqueue") else "prefork"


def pytest_runtest_logreport(report: pytest.TestReport) -> None:
    # A passed set-up, teardown or subtest says nothing of the test as a whole.
    if report.passed and (report.when != "call" or isinstance(report, pytest.SubtestReport)):
        return
    with Path(os.environ["CONFORMANCE_OUTCOMES"]).open("a") as file:
        print(json.dumps([report.nodeid, report.outcome]), file=file)


@pytest.hookimpl(wrapper=True)
def pytest_fixture_setup(fixturedef: Any) -> Any:
    """The suite's own fixture names the pool, and wins over any of a plugin."""
    if fixturedef.argname == "celery_worker_pool":
        fixturedef.func = lambda: POOL
    return (yield)


@pytest.fixture(scope="session", autouse=True)
def worker_runs_on_the_transport(celery_session_worker: Any) -> None:
    """Some tests do not ask for the worker, and count on an earlier one to have started it."""
    with celery_session_worker.app.connection_for_write() as connection:
        if type(connection.transport) is not get_transport_cls(TRANSPORT):
            pytest.exit(f"The suite would run on {type(connection.transport)}, not on {TRANSPORT}")
    if type(celery_session_worker.pool) is not get_implementation(POOL):
        pytest.exit(f"The suite would run on {type(celery_session_worker.pool)}, not on {POOL}")


@pytest.fixture(autouse=True)
def bare_connections_use_the_transport(
    request: pytest.FixtureRequest, monkeypatch: pytest.MonkeyPatch
) -> None:
    if request.path.name == "test_connection_recovery.py":
        monkeypatch.setattr(request.module, "Connection", partial(Connection, transport=TRANSPORT))
        # These tests first read a private flag of stock's channel, to see that it waits for the server.
        if not hasattr(channel := get_transport_cls(TRANSPORT).Channel, "_in_poll"):
            monkeypatch.setattr(channel, "_in_poll", True, raising=False)
