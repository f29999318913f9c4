"""A real worker for an app's own tests."""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch
from uuid import uuid4

from celery.app.utils import find_app

from beatqueue.testing.celery_internals import drop_subscriptions, forget_connections
from beatqueue.testing.process import Process
from beatqueue.testing.valkey import Valkey

_BROKER_VARIABLES = ("CELERY_BROKER_URL", "CELERY_BROKER_READ_URL", "CELERY_BROKER_WRITE_URL")


@contextmanager
def running_worker(valkey: Valkey, app_name: str, options: Sequence[str]) -> Iterator[Process]:
    """`app_name` and `options` are those of `celery -A app_name worker`."""
    if not isinstance(app_name, str):
        raise TypeError('Name the app as for `celery -A`, such as "shop.celery": the worker must import it.')
    name = f"test-{uuid4().hex[:8]}@beatqueue"
    command = [sys.executable, "-m", "celery", "-A", app_name, "worker", "-n", name, "-c", "2", "-l", "INFO"]
    environment = {"PYTHONPATH": os.pathsep.join(sys.path), "PYTHONUNBUFFERED": "1", "C_FORCE_ROOT": "1"}
    with _pointed_at(valkey, find_app(app_name)):
        worker = Process(
            [*command, "--without-mingle", *options], valkey.directory / f"{name}.log", env=environment
        )
        try:
            worker.wait_for_output(" ready.")
            yield worker
        finally:
            worker.kill()
            # pytest shows it if the test failed.
            print(worker.output)


@contextmanager
def _pointed_at(valkey: Valkey, app: Any) -> Iterator[None]:
    """Through the environment, which beats an app's settings, here and in the worker."""
    variables = dict.fromkeys(_BROKER_VARIABLES, valkey.url)
    if str(app.conf.result_backend).startswith(("redis", "valkey")):
        variables["CELERY_RESULT_BACKEND"] = valkey.url
    settings = {"broker_url": valkey.url, "task_always_eager": False}
    with patch.dict(os.environ, variables), patch.dict(app.conf.finalize().changes, settings):
        forget_connections(app)
        try:
            yield
        finally:
            if "CELERY_RESULT_BACKEND" in variables:
                drop_subscriptions(app.backend.result_consumer)
            forget_connections(app)
