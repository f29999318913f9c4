"""Settings that do nothing: misspelt, misplaced, or with no use under beatqueue."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import fields
from difflib import get_close_matches

from celery.app.defaults import DEFAULTS
from celery.exceptions import ImproperlyConfigured
from kombu.transport.redis import SentinelChannel as StockChannel

from beatqueue.broker.options import Options
from beatqueue.cli.checks.adoption import is_ours
from beatqueue.cli.checks.findings import Finding, Patient
from beatqueue.settings import PREFIX, Settings, load_settings

CLOSENESS = 0.85

_OUR_OPTIONS = {field.name for field in fields(Options)}
_IDLE_OPTIONS = {
    name: why
    for why, names in {
        "leases take its place, and it only governs what stock workers left": "visibility_timeout",
        "leases take its place": "ack_emulation unacked_mutex_key unacked_mutex_expire unacked_restore_limit",
        "publish_timeout bounds a send, and workers reconnect by themselves": (
            "socket_timeout retry_on_timeout health_check_interval "
            "max_retries interval_start interval_step interval_max"
        ),
        "workers are woken as tasks arrive": "polling_interval",
        "connections are opened as they are needed": "max_connections",
    }.items()
    for name in names.split()
}
_IDLE_WITH_TRANSPORT = {
    "worker_cancel_long_running_tasks_on_connection_loss": "a running task keeps its lease through an outage",
    "worker_enable_prefetch_count_reduction": "running tasks always count against the prefetch",
    "worker_eta_task_limit": "delayed tasks wait on the server",
}
_IDLE_WITH_SCHEDULER = {"beat_sync_every": "every run is recorded as it is sent"}


def check_idle_settings(patient: Patient) -> Iterator[Finding]:
    conf, options = patient.app.conf, patient.setting("broker_transport_options")

    def idle(name: str, why: str, chosen: object) -> Finding:
        if is_ours(chosen):
            return Finding(
                "note",
                "settings",
                f"{name} no longer matters: {why}.",
                "Remove it, once you will not roll back.",
            )
        return Finding(
            "note", "settings", f"{name} will not matter after the switch: {why}.", "Keep it until then."
        )

    for name in conf.broker_transport_options:
        if name in _IDLE_OPTIONS:
            yield idle(f"{options}[{name!r}]", _IDLE_OPTIONS[name], conf.broker_transport)
    for table, chosen in (
        (_IDLE_WITH_TRANSPORT, conf.broker_transport),
        (_IDLE_WITH_SCHEDULER, conf.beat_scheduler),
    ):
        for name, why in table.items():
            if conf.get(name) != DEFAULTS.get(name):
                yield idle(patient.setting(name), why, chosen)


def check_our_settings(patient: Patient) -> Iterator[Finding]:
    try:
        load_settings(patient.app)
    except ImproperlyConfigured as error:
        yield Finding("risk", "settings", str(error), "Correct it. A scheduler will not start until you do.")
    known = [f"{PREFIX}{name}".upper() for name in Settings.model_fields]
    for name in os.environ:
        if name.upper().startswith(PREFIX.upper()) and (meant := _meant(name.upper(), known)):
            yield Finding("warning", "settings", f"${name} is not read.", f"Rename it to {meant}.")


def check_spelling(patient: Patient) -> Iterator[Finding]:
    conf, options = patient.app.conf, patient.setting("broker_transport_options")
    known = {*_OUR_OPTIONS, *_IDLE_OPTIONS, *StockChannel.from_transport_options}
    for name in map(str, conf.broker_transport_options):
        if meant := _meant(name, known):
            yield Finding(
                "warning", "settings", f"{options}[{name!r}] is not read.", f"Rename it to {meant!r}."
            )

    namespace = patient.setting("").lower()
    for key in sorted(map(str, conf.changes.keys() | conf.maps[1].keys())):
        name = key.lower().removeprefix(namespace)
        # Without a namespace, names in capitals are Celery's old ones or the app's own.
        if (namespace and not key.lower().startswith(namespace)) or (not namespace and not key.islower()):
            continue
        if (option := name.removeprefix(PREFIX).removeprefix("broker_")) in _OUR_OPTIONS:
            yield Finding(
                "warning", "settings", f"{key} is not read there.", f"Move it to {options}[{option!r}]."
            )
        elif not name.startswith(PREFIX) and (meant := _meant(name, DEFAULTS)):
            yield Finding(
                "warning", "settings", f"{key} is not a setting.", f"Rename it to {patient.setting(meant)}."
            )


def _meant(name: str, known: Iterable[str]) -> str | None:
    close = get_close_matches(name.strip(), known, n=1, cutoff=CLOSENESS)
    return close[0] if close and close[0] != name else None
