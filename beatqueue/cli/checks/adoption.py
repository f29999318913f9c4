"""Which transport and scheduler the app really uses."""

from collections.abc import Iterator
from typing import Any

from kombu.utils.imports import symbol_by_name

from beatqueue.cli.checks.findings import Finding, Patient
from beatqueue.queues.connection import broker_url
from beatqueue.transport.transport import TRANSPORT_PATH, Transport

SCHEDULER_PATH = "beatqueue:Scheduler"


def check_transport(patient: Patient) -> Iterator[Finding]:
    app, setting = patient.app, patient.setting("broker_transport")
    switch = f'Set {setting} = "{TRANSPORT_PATH}".'
    try:
        in_use = [
            connect().get_transport_cls() for connect in (app.connection_for_write, app.connection_for_read)
        ]
    except (ImportError, AttributeError, KeyError, ValueError) as error:
        yield Finding("risk", "transport", f"The transport cannot be loaded: {error}", switch)
        return
    others = [kind for kind in in_use if not issubclass(kind, Transport)]
    if not others:
        yield Finding("ok", "transport", "beatqueue's transport is in use.")
    elif is_ours(app.conf.broker_transport):
        text = (
            f"The broker URL overrides {setting}, so {others[0].__module__} is in use and no promise holds."
        )
        if "socket://" in f"{broker_url(app)} {app.conf.broker_read_url}":
            fix = "Write unix:// in place of redis+socket:// in the broker URL."
        else:
            fix = "Remove the part up to the plus sign from the start of the broker URL."
        yield Finding("risk", "transport", text, fix)
    else:
        if "+socket://" in broker_url(app):
            switch += " Also write unix:// in place of redis+socket://, which would override that."
        yield Finding("note", "transport", f"Not switched yet: {others[0].__module__} is in use.", switch)


def check_scheduler(patient: Patient) -> Iterator[Finding]:
    named = patient.app.conf.beat_scheduler
    switch = f'Set {patient.setting("beat_scheduler")} = "{SCHEDULER_PATH}".'
    if not is_ours(named):
        fix = f"{switch} Stop the old beat before you start the new one."
        yield Finding("note", "scheduler", f"Not switched yet: {named} is in use.", fix)
        return
    try:
        symbol_by_name(named)
    except (ImportError, AttributeError, ValueError) as error:
        yield Finding("risk", "scheduler", f"{named} cannot be loaded: {error}", switch)
    else:
        yield Finding("ok", "scheduler", "beatqueue's scheduler is in use, unless beat is started with -S.")


def is_ours(named: Any) -> bool:
    """Whether a setting names a class of ours, or a subclass of one."""
    if isinstance(named, str) and not named.startswith(("beatqueue:", "beatqueue.")):
        try:
            named = symbol_by_name(named)
        except Exception:
            return False
    if isinstance(named, type):
        return any(base.__module__.startswith("beatqueue.") for base in named.__mro__)
    return isinstance(named, str)
