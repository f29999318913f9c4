"""The tables as the newest migration leaves them. Instants are microseconds since the epoch, in UTC."""

from typing import Any

from sqlalchemy import BigInteger, Boolean, Column, Index, Integer, MetaData, String, Table, Text, false, text
from sqlalchemy.dialects.mysql import LONGTEXT

from beatqueue.settings import MAX_NAMESPACE_LENGTH

REVISION = "0001"
VERSION_TABLE = "beatqueue_alembic_version"
LISTING_LENGTH = 255

metadata = MetaData()
_Namespace = String(MAX_NAMESPACE_LENGTH)
# In SQLite only this spelling makes the key the row's own id, which saves an index.
_RowKey = BigInteger().with_variant(Integer(), "sqlite")
_Text = Text().with_variant(LONGTEXT(), "mysql")


def _counter(name: str) -> Column[Any]:
    return Column(name, BigInteger, nullable=False, server_default=text("0"))


def _where_set(name: str, column: str) -> Index:
    """An index of the few rows that have this column set."""
    is_set = text(f"{column} IS NOT NULL")
    return Index(name, "namespace", column, sqlite_where=is_set, postgresql_where=is_set)


namespaces = Table(
    "beatqueue_namespaces",
    metadata,
    Column("name", _Namespace, primary_key=True),
    # Random. Tells this database from another that holds the same app.
    Column("identity", String(32), nullable=False),
    # Raised by each deploy that changes a schedule.
    Column("revision", BigInteger, nullable=False),
    # Raised by each pause, resume and reset of a schedule from code.
    _counter("overrides_revision"),
)

schedules = Table(
    "beatqueue_schedules",
    metadata,
    Column("key", _RowKey, primary_key=True, autoincrement=False),
    Column("namespace", _Namespace, nullable=False),
    Column("id", _Text, nullable=False),
    # JSON, held as text so that a broken row fails alone.
    Column("trigger", _Text, nullable=False),
    Column("definition", _Text, nullable=False),
    # Null unless the schedule comes from code. Deploys touch only rows that have one.
    Column("fingerprint", BigInteger),
    # Null while the schedule does not run. For an asked trigger, when to ask next.
    Column("next_slot", BigInteger),
    # No slot at or before this is ever claimed again, even when its run has been swept.
    Column("last_slot", BigInteger),
    # For an asked trigger: its last run by its own clock, in ISO 8601.
    Column("last_run_at", String(48)),
    Column("refusal", _Text),
    Column("created_at", BigInteger, nullable=False),
    Column("updated_at", BigInteger, nullable=False),
    Column("retired_at", BigInteger),
    # Id, name and task in lower case, to sort and search by. Null once retired.
    Column("listing", String(LISTING_LENGTH).with_variant(String(LISTING_LENGTH, "C"), "postgresql")),
    # What the definition says, and what a pause or a resume says instead.
    Column("enabled", Boolean, nullable=False),
    Column("override", Boolean),
    Column("overridden_by", _Text),
    Column("overridden_at", BigInteger),
    # While missed slots are made up one at a time: the next of them. `next_slot` is then when to look.
    Column("owed_from", BigInteger),
    # What counts against a limit.
    _counter("slots_taken"),
    _counter("total_runs"),
    _counter("total_failures"),
    Column("running_slot", BigInteger),
    # The latest run that succeeded or failed, kept here so that it outlives the sweep.
    Column("latest_slot", BigInteger),
    Column("latest_state", String(16)),
    Column("latest_at", BigInteger),
    Column("latest_duration", BigInteger),
    Column("latest_error", _Text),
    Column("failing_since", BigInteger),
    Index("beatqueue_schedules_due", "namespace", "next_slot"),
    Index("beatqueue_schedules_listing", "namespace", "listing"),
    _where_set("beatqueue_schedules_overridden", "overridden_at"),
    _where_set("beatqueue_schedules_running", "running_slot"),
    _where_set("beatqueue_schedules_failing", "failing_since"),
)

runs = Table(
    "beatqueue_runs",
    metadata,
    Column("schedule_key", BigInteger, primary_key=True, autoincrement=False),
    Column("slot", BigInteger, primary_key=True, autoincrement=False),
    Column("namespace", _Namespace, nullable=False),
    Column("state", String(16), nullable=False),
    # One row stands for a whole series of missed slots, from `slot` to this.
    Column("missed_through", BigInteger),
    Column("replica", BigInteger),
    Column("claimed_at", BigInteger, nullable=False),
    # Null once the claim needs no more sending.
    Column("resend_at", BigInteger),
    Column("sent_at", BigInteger),
    Column("reason", _Text),
    Column("manual", Boolean, nullable=False, server_default=false()),
    # Set while a worker's report of the run's end is expected.
    Column("awaited_since", BigInteger),
    # The place in the stream of the last report applied, so that none is applied twice.
    Column("reported", BigInteger),
    Column("attempt", Integer),
    Column("started_at", BigInteger),
    Column("finished_at", BigInteger),
    Column("worker", _Text),
    Column("traceback", _Text),
    # Both JSON.
    Column("result", _Text),
    Column("log", _Text),
    Index("beatqueue_runs_age", "namespace", "slot"),
    _where_set("beatqueue_runs_unsent", "resend_at"),
    _where_set("beatqueue_runs_awaited", "awaited_since"),
)

replicas = Table(
    "beatqueue_replicas",
    metadata,
    Column("id", _RowKey, primary_key=True, autoincrement=False),
    Column("namespace", _Namespace, nullable=False),
    Column("name", _Text, nullable=False),
    Column("manifest", BigInteger, nullable=False),
    Column("seen_at", BigInteger, nullable=False),
    # JSON: the jobs and files of its code that it refused.
    Column("refusals", _Text),
)

# What one version of the code declares, shared by the replicas that run it.
manifests = Table(
    "beatqueue_manifests",
    metadata,
    Column("namespace", _Namespace, primary_key=True),
    Column("digest", BigInteger, primary_key=True, autoincrement=False),
    # JSON: {schedule key: [fingerprint, when that definition was first seen]}
    Column("entries", _Text, nullable=False),
    Column("created_at", BigInteger, nullable=False),
)

# Who changed what.
changes = Table(
    "beatqueue_changes",
    metadata,
    Column("number", _RowKey, primary_key=True),
    Column("namespace", _Namespace, nullable=False),
    Column("at", BigInteger, nullable=False),
    Column("actor", _Text, nullable=False),
    Column("action", _Text, nullable=False),
    Column("target", _Text, nullable=False),
    Column("target_key", BigInteger, nullable=False),
    Column("detail", _Text),
    Index("beatqueue_changes_age", "namespace", "at"),
    Index("beatqueue_changes_target", "target_key", "at"),
)
