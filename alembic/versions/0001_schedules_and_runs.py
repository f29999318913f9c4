"""Schedules, their runs, the replicas that send them, and who changed what."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects.mysql import LONGTEXT

revision = "0001"
down_revision = None

NAMESPACE = sa.String(128)
ROW_KEY = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
TEXT = sa.Text().with_variant(LONGTEXT(), "mysql")


def create(name, *columns):
    # MariaDB cannot roll back a table, so a migration that was cut short must be able to go on.
    op.create_table(name, *columns, if_not_exists=True, mysql_charset="utf8mb4", mysql_collate="utf8mb4_bin")


def index(table, name, *columns, where_set=False):
    is_set = sa.text(f"{columns[-1]} IS NOT NULL")
    partial = {"sqlite_where": is_set, "postgresql_where": is_set} if where_set else {}
    # MySQL's grammar lacks the clause.
    again = getattr(op.get_context().dialect, "is_mariadb", False)
    op.create_index(f"{table}_{name}", table, columns, if_not_exists=again, **partial)


def counter(name):
    return sa.Column(name, sa.BigInteger, nullable=False, server_default=sa.text("0"))


def upgrade() -> None:
    create(
        "beatqueue_namespaces",
        sa.Column("name", NAMESPACE, primary_key=True),
        sa.Column("identity", sa.String(32), nullable=False),
        sa.Column("revision", sa.BigInteger, nullable=False),
        counter("overrides_revision"),
    )
    create(
        "beatqueue_schedules",
        sa.Column("key", ROW_KEY, primary_key=True, autoincrement=False),
        sa.Column("namespace", NAMESPACE, nullable=False),
        sa.Column("id", TEXT, nullable=False),
        sa.Column("trigger", TEXT, nullable=False),
        sa.Column("definition", TEXT, nullable=False),
        sa.Column("fingerprint", sa.BigInteger),
        sa.Column("next_slot", sa.BigInteger),
        sa.Column("last_slot", sa.BigInteger),
        sa.Column("last_run_at", sa.String(48)),
        sa.Column("refusal", TEXT),
        sa.Column("created_at", sa.BigInteger, nullable=False),
        sa.Column("updated_at", sa.BigInteger, nullable=False),
        sa.Column("retired_at", sa.BigInteger),
        sa.Column("listing", sa.String(255).with_variant(sa.String(255, "C"), "postgresql")),
        sa.Column("enabled", sa.Boolean, nullable=False),
        sa.Column("override", sa.Boolean),
        sa.Column("overridden_by", TEXT),
        sa.Column("overridden_at", sa.BigInteger),
        sa.Column("owed_from", sa.BigInteger),
        counter("slots_taken"),
        counter("total_runs"),
        counter("total_failures"),
        sa.Column("running_slot", sa.BigInteger),
        sa.Column("latest_slot", sa.BigInteger),
        sa.Column("latest_state", sa.String(16)),
        sa.Column("latest_at", sa.BigInteger),
        sa.Column("latest_duration", sa.BigInteger),
        sa.Column("latest_error", TEXT),
        sa.Column("failing_since", sa.BigInteger),
    )
    index("beatqueue_schedules", "due", "namespace", "next_slot")
    index("beatqueue_schedules", "listing", "namespace", "listing")
    index("beatqueue_schedules", "overridden", "namespace", "overridden_at", where_set=True)
    index("beatqueue_schedules", "running", "namespace", "running_slot", where_set=True)
    index("beatqueue_schedules", "failing", "namespace", "failing_since", where_set=True)
    create(
        "beatqueue_runs",
        sa.Column("schedule_key", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("slot", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("namespace", NAMESPACE, nullable=False),
        sa.Column("state", sa.String(16), nullable=False),
        sa.Column("missed_through", sa.BigInteger),
        sa.Column("replica", sa.BigInteger),
        sa.Column("claimed_at", sa.BigInteger, nullable=False),
        sa.Column("resend_at", sa.BigInteger),
        sa.Column("sent_at", sa.BigInteger),
        sa.Column("reason", TEXT),
        sa.Column("manual", sa.Boolean, nullable=False, server_default=sa.false()),
        sa.Column("awaited_since", sa.BigInteger),
        sa.Column("reported", sa.BigInteger),
        sa.Column("attempt", sa.Integer),
        sa.Column("started_at", sa.BigInteger),
        sa.Column("finished_at", sa.BigInteger),
        sa.Column("worker", TEXT),
        sa.Column("traceback", TEXT),
        sa.Column("result", TEXT),
        sa.Column("log", TEXT),
    )
    index("beatqueue_runs", "age", "namespace", "slot")
    index("beatqueue_runs", "unsent", "namespace", "resend_at", where_set=True)
    index("beatqueue_runs", "awaited", "namespace", "awaited_since", where_set=True)
    create(
        "beatqueue_replicas",
        sa.Column("id", ROW_KEY, primary_key=True, autoincrement=False),
        sa.Column("namespace", NAMESPACE, nullable=False),
        sa.Column("name", TEXT, nullable=False),
        sa.Column("manifest", sa.BigInteger, nullable=False),
        sa.Column("seen_at", sa.BigInteger, nullable=False),
        sa.Column("refusals", TEXT),
    )
    create(
        "beatqueue_manifests",
        sa.Column("namespace", NAMESPACE, primary_key=True),
        sa.Column("digest", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("entries", TEXT, nullable=False),
        sa.Column("created_at", sa.BigInteger, nullable=False),
    )
    create(
        "beatqueue_changes",
        sa.Column("number", ROW_KEY, primary_key=True),
        sa.Column("namespace", NAMESPACE, nullable=False),
        sa.Column("at", sa.BigInteger, nullable=False),
        sa.Column("actor", TEXT, nullable=False),
        sa.Column("action", TEXT, nullable=False),
        sa.Column("target", TEXT, nullable=False),
        sa.Column("target_key", sa.BigInteger, nullable=False),
        sa.Column("detail", TEXT),
    )
    index("beatqueue_changes", "age", "namespace", "at")
    index("beatqueue_changes", "target", "target_key", "at")
