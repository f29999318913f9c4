"""Schedules, their runs, and the replicas that send them."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    namespace = sa.String(128)
    row_key = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
    unsent = sa.text("resend_at IS NOT NULL")

    op.create_table(
        "beatqueue_namespaces",
        sa.Column("name", namespace, primary_key=True),
        sa.Column("identity", sa.String(32), nullable=False),
        sa.Column("revision", sa.BigInteger, nullable=False),
    )
    op.create_table(
        "beatqueue_schedules",
        sa.Column("key", row_key, primary_key=True, autoincrement=False),
        sa.Column("namespace", namespace, nullable=False),
        sa.Column("id", sa.Text, nullable=False),
        sa.Column("trigger", sa.Text, nullable=False),
        sa.Column("definition", sa.Text, nullable=False),
        sa.Column("fingerprint", sa.BigInteger),
        sa.Column("next_slot", sa.BigInteger),
        sa.Column("last_slot", sa.BigInteger),
        sa.Column("last_run_at", sa.String(48)),
        sa.Column("refusal", sa.Text),
        sa.Column("created_at", sa.BigInteger, nullable=False),
        sa.Column("updated_at", sa.BigInteger, nullable=False),
        sa.Column("retired_at", sa.BigInteger),
    )
    op.create_index("beatqueue_schedules_due", "beatqueue_schedules", ["namespace", "next_slot"])
    op.create_table(
        "beatqueue_runs",
        sa.Column("schedule_key", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("slot", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("namespace", namespace, nullable=False),
        sa.Column("state", sa.String(16), nullable=False),
        sa.Column("missed_through", sa.BigInteger),
        sa.Column("replica", sa.BigInteger),
        sa.Column("claimed_at", sa.BigInteger, nullable=False),
        sa.Column("resend_at", sa.BigInteger),
        sa.Column("sent_at", sa.BigInteger),
        sa.Column("reason", sa.Text),
    )
    op.create_index("beatqueue_runs_age", "beatqueue_runs", ["namespace", "slot"])
    op.create_index(
        "beatqueue_runs_unsent",
        "beatqueue_runs",
        ["namespace", "resend_at"],
        sqlite_where=unsent,
        postgresql_where=unsent,
    )
    op.create_table(
        "beatqueue_replicas",
        sa.Column("id", row_key, primary_key=True, autoincrement=False),
        sa.Column("namespace", namespace, nullable=False),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("manifest", sa.BigInteger, nullable=False),
        sa.Column("seen_at", sa.BigInteger, nullable=False),
    )
    op.create_table(
        "beatqueue_manifests",
        sa.Column("namespace", namespace, primary_key=True),
        sa.Column("digest", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("entries", sa.Text, nullable=False),
        sa.Column("created_at", sa.BigInteger, nullable=False),
    )
