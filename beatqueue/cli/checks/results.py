"""Whether a Redis result backend can undo what the broker promises."""

from collections.abc import Iterator
from urllib.parse import urlsplit

from beatqueue.broker.address import DEFAULT_PORT
from beatqueue.cli.checks.adoption import is_ours
from beatqueue.cli.checks.findings import Finding, Patient


def check_result_backend(patient: Patient) -> Iterator[Finding]:
    app, server, setting = patient.app, patient.server, patient.setting("result_backend")
    url = app.conf.result_backend
    if not isinstance(url, str) or not url.startswith(("redis://", "rediss://", "valkey://", "valkeys://")):
        return
    parts = urlsplit(url)
    if server and server.is_cluster and (parts.hostname, parts.port or DEFAULT_PORT) in server.address.places:
        text = f"{setting} is a node of the cluster, which Celery's Redis backend cannot use."
        yield Finding("risk", "results", text, "Use rpc://, a database, or a server that is not a cluster.")
    if is_ours(app.conf.broker_transport) and not vars(app).get("beatqueue_adopted"):
        text = f"A send also waits for {setting}, so it can hang on a frozen server past publish_timeout."
        yield Finding(
            "warning", "results", text, "Use beatqueue.Celery, or set CELERY_LOADER=beatqueue:Loader."
        )
