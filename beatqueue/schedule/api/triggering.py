"""Starting a run by hand."""

import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from celery.result import denied_join_result

from beatqueue.broker.errors import BrokerError, Duplicate
from beatqueue.schedule.api.access import Access
from beatqueue.schedule.errors import DatabaseAway, InvalidSchedule, StillRunning
from beatqueue.schedule.jobs import Job, decode_job
from beatqueue.schedule.messages import Messenger, arguments_of
from beatqueue.schedule.names import RunId
from beatqueue.schedule.reports import Report, RunState, encode_report
from beatqueue.schedule.store import history

# A run reports its end just before its lock is freed.
LOCK_FREED_WITHIN_SECONDS = 1.0
TRY_EVERY_SECONDS = 0.02


def job_to_trigger(access: Access, row: Any) -> Job:
    access.import_tasks()
    try:
        job = decode_job(row.id, row.trigger, row.definition) or access.code.jobs.get(row.key)
    except (ValueError, LookupError) as error:
        raise InvalidSchedule(
            f"The schedule {row.id!r} cannot be run, as its row is broken: {error}"
        ) from None
    if job is None:
        raise InvalidSchedule(
            f"The arguments of {row.id!r} exist only in code that this process does not have."
        )
    return job


def start_run(access: Access, key: int, job: Job, has_ended: Callable[[str], bool]) -> Report:
    """Send it, then record it, so that a run which was refused or never sent leaves no trace."""
    give_up_at = time.monotonic() + LOCK_FREED_WITHIN_SECONDS
    arguments = arguments_of(job)
    while True:
        with access.using_broker(), denied_join_result():
            run = RunId(key, access.clock.now(), manual=True)
            try:
                Messenger(access.app, access.namespace).publish(job, run, arguments)
                break
            except Duplicate as duplicate:
                holder = duplicate.task_id
        if time.monotonic() > give_up_at or not has_ended(holder):
            raise StillRunning(job.id, holder)
        time.sleep(TRY_EVERY_SECONDS)
    report = Report(key, run.slot, RunState.SENT, run.slot, manual=True, awaited=access.stream is not None)
    try:
        with access.database() as database:
            history.apply(database, access.namespace, [report])
    except DatabaseAway:
        with suppress(BrokerError):  # its worker's reports will create it
            if access.stream is not None:
                access.stream.add([encode_report(report)])
    return report
