"""The list of checks, and running it."""

from collections.abc import Iterator
from typing import Any

from beatqueue.broker.durability import read_facts
from beatqueue.broker.errors import BrokerError, Unavailable
from beatqueue.cli.checks import adoption, results, schedules, server, settings
from beatqueue.cli.checks.findings import Check, Finding, Patient
from beatqueue.cli.errors import describe
from beatqueue.queues.connection import open_server

CHECKS: list[Check] = [
    server.check_health,
    server.check_access,
    server.check_stranded_tasks,
    adoption.check_transport,
    adoption.check_scheduler,
    results.check_result_backend,
    schedules.check_schedules,
    settings.check_our_settings,
    settings.check_spelling,
    settings.check_idle_settings,
]
_REACH_IT = (
    "Check that the server is running, and the host, port, password and TLS options of the broker URL."
)


def examine(app: Any) -> Iterator[Finding]:
    """One check that fails never hides the others."""
    patient, broker = Patient(app, None, None), None
    try:
        broker = open_server(app)
        patient = Patient(app, broker, read_facts(broker))
    except BrokerError as error:
        yield Finding("risk", "server", describe(error), _REACH_IT)
    except Exception as error:
        yield Finding("risk", "server", describe(error), "Correct the broker's settings.")
    for check in CHECKS:
        try:
            yield from check(patient)
        except Unavailable as error:
            patient = Patient(app, None, patient.facts)
            yield Finding("risk", "server", describe(error), _REACH_IT)
        except Exception as error:
            topic = check.__name__.removeprefix("check_").replace("_", " ")
            yield Finding("warning", topic, f"This could not be checked. {describe(error)}")
    if broker is not None:
        broker.close()
