"""Whether the app's schedules will run. It reads the code, and opens no database."""

import sys
from collections.abc import Iterator
from contextlib import redirect_stdout
from difflib import get_close_matches

from celery.exceptions import ImproperlyConfigured

from beatqueue.cli.checks.adoption import is_ours
from beatqueue.cli.checks.findings import Finding, Patient
from beatqueue.cli.text import counted
from beatqueue.schedule import tenure
from beatqueue.schedule.declarations import declared_by
from beatqueue.settings import load_settings


def check_schedules(patient: Patient) -> Iterator[Finding]:
    app, server = patient.app, patient.server
    try:
        namespace = load_settings(app).namespace
    except ImproperlyConfigured:
        return  # another check tells of it
    with redirect_stdout(sys.stderr):
        code = declared_by(app, namespace)
    for refusal in code.refusals:
        yield Finding("risk", "schedules", str(refusal), "Correct it. Until then it does not run.")
    for name, schedule_id in {job.task: job.id for job in code.jobs.values()}.items():
        if name not in app.tasks:
            guess = "".join(f"Did you mean {one!r}? " for one in get_close_matches(name, app.tasks, n=1))
            text = f"The schedule {schedule_id!r} sends {name!r}, which is not a task of this app."
            yield Finding("warning", "schedules", text, f"{guess}If it is another app's, all is well.")
    if not code.jobs:
        return
    declared = f"{counted(len(code.jobs), 'schedule')} in the code"
    if not is_ours(app.conf.beat_scheduler):
        if any(job.traits.is_cron_job for job in code.jobs.values()):
            fix = f'Set {patient.setting("beat_scheduler")} = "beatqueue:Scheduler".'
            yield Finding("warning", "schedules", "Only beatqueue's scheduler runs @cron jobs.", fix)
        return
    record = server and tenure.read(server.call, server.keys.own(tenure.record_name(namespace)))
    if isinstance(record, tenure.Record) and record.now - record.alive_at > tenure.LAPSES_AFTER:
        yield Finding(
            "note", "schedules", f"{declared}, and no scheduler is running.", "Start `celery beat`."
        )
    else:
        yield Finding("ok", "schedules", f"{declared}.")
