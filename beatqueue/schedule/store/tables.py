"""The tables as the newest migration leaves them. Instants are microseconds since the epoch, in UTC."""

from enum import StrEnum

from sqlalchemy import BigInteger, Column, Index, Integer, MetaData, String, Table, Text, text

from beatqueue.settings import MAX_NAMESPACE_LENGTH

REVISION = "0001"
VERSION_TABLE = "beatqueue_alembic_version"


class RunState(StrEnum):
    CLAIMED = "claimed"
    SENT = "sent"
    FAILED = "failed"
    MISSED = "missed"
    LOST = "lost"


metadata = MetaData()
_Namespace = String(MAX_NAMESPACE_LENGTH)
# In SQLite only this spelling makes the key the row's own id, which saves an index.
_RowKey = BigInteger().with_variant(Integer(), "sqlite")
_UNSENT = text("resend_at IS NOT NULL")

namespaces = Table(
    "beatqueue_namespaces",
    metadata,
    Column("name", _Namespace, primary_key=True),
    # Random. Tells this database from another that holds the same app.
    Column("identity", String(32), nullable=False),
    # Raised by each deploy that changes a schedule.
    Column("revision", BigInteger, nullable=False),
)

schedules = Table(
    "beatqueue_schedules",
    metadata,
    Column("key", _RowKey, primary_key=True, autoincrement=False),
    Column("namespace", _Namespace, nullable=False),
    Column("id", Text, nullable=False),
    # JSON, held as text so that a broken row fails alone.
    Column("trigger", Text, nullable=False),
    Column("definition", Text, nullable=False),
    # Null unless the schedule comes from code. Deploys touch only rows that have one.
    Column("fingerprint", BigInteger),
    # Null while the schedule does not run. For an asked trigger, when to ask next.
    Column("next_slot", BigInteger),
    # No slot at or before this is ever claimed again, even when its run has been swept.
    Column("last_slot", BigInteger),
    # For an asked trigger: its last run by its own clock, in ISO 8601.
    Column("last_run_at", String(48)),
    Column("refusal", Text),
    Column("created_at", BigInteger, nullable=False),
    Column("updated_at", BigInteger, nullable=False),
    Column("retired_at", BigInteger),
    Index("beatqueue_schedules_due", "namespace", "next_slot"),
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
    Column("reason", Text),
    Index("beatqueue_runs_age", "namespace", "slot"),
    Index("beatqueue_runs_unsent", "namespace", "resend_at", sqlite_where=_UNSENT, postgresql_where=_UNSENT),
)

replicas = Table(
    "beatqueue_replicas",
    metadata,
    Column("id", _RowKey, primary_key=True, autoincrement=False),
    Column("namespace", _Namespace, nullable=False),
    Column("name", Text, nullable=False),
    Column("manifest", BigInteger, nullable=False),
    Column("seen_at", BigInteger, nullable=False),
)

# What one version of the code declares, shared by the replicas that run it.
manifests = Table(
    "beatqueue_manifests",
    metadata,
    Column("namespace", _Namespace, primary_key=True),
    Column("digest", BigInteger, primary_key=True, autoincrement=False),
    # JSON: {schedule key: [fingerprint, when that definition was first seen]}
    Column("entries", Text, nullable=False),
    Column("created_at", BigInteger, nullable=False),
)
