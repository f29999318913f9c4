"""Moving workers' reports from Valkey to the database."""

from beatqueue.broker.run_reports import RunReports
from beatqueue.schedule.reports import decode_reports
from beatqueue.schedule.store import history
from beatqueue.schedule.store.database import Database

BATCH_REPORTS = 500


def absorb(stream: RunReports, database: Database, namespace: str) -> bool:
    """Store one batch. True if more may be waiting."""
    if entries := stream.unsettled(BATCH_REPORTS):
        history.apply(database, namespace, decode_reports(entries))
        stream.settle(entries[-1][0])
    return len(entries) == BATCH_REPORTS
