"""What beatqueue changes in an app. The app's own settings beat all of it."""

from functools import partial
from typing import Any

from celery import signals

from beatqueue.app import urls
from beatqueue.app.celery_internals import replace_defaults, when_configured

SCHEDULER = "beatqueue:Scheduler"
# A pooled producer owns no socket, and is made on first use. Nobody should have to wait for one.
POOL_LIMIT = 1000
_BACKENDS = dict.fromkeys(
    ("redis", "rediss", "valkey", "valkeys"), "beatqueue.app.result_backend:ResultBackend"
)


class Process:
    is_worker = False


def _note_worker(**_: Any) -> None:
    Process.is_worker = True


signals.worker_init.connect(_note_worker)
signals.worker_process_init.connect(_note_worker)


def adopt(app: Any) -> None:
    if vars(app).get("beatqueue_adopted"):
        return
    app.beatqueue_adopted = True
    app.amqp.Connection = partial(urls.connect, app, app.amqp.Connection)
    when_configured(app, _set_defaults)


def _set_defaults(app: Any) -> None:
    defaults: dict[str, Any] = {"broker_transport": urls.TRANSPORT, "beat_scheduler": SCHEDULER}
    if not urls.is_foreign(app.conf.broker_write_url):
        defaults["broker_pool_limit"] = POOL_LIMIT
    replace_defaults(app, defaults)
    app.loader.override_backends = _BACKENDS | app.loader.override_backends
