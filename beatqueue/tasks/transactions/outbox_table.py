"""The outbox's table. It is in the app's own database, so no migration of ours can make it."""

from typing import Any

from sqlalchemy import BigInteger, Column, Index, MetaData, String, Table, Text
from sqlalchemy.dialects import mysql, postgresql, sqlite
from sqlalchemy.schema import CreateIndex, CreateTable

from beatqueue.settings import MAX_NAMESPACE_LENGTH

DIALECTS: dict[str, Any] = {"sqlite": sqlite, "postgresql": postgresql, "mysql": mysql}
# Any fixed number. Two PostgreSQL sessions that both find the table missing must take turns.
_CREATION_LOCK = 0x62715F6F7574626F

outbox = Table(
    "beatqueue_outbox",
    MetaData(),
    Column("id", String(36), primary_key=True),
    Column("namespace", String(MAX_NAMESPACE_LENGTH), nullable=False),
    # Microseconds since the epoch: when a scheduler should next look at the row.
    Column("due_at", BigInteger, nullable=False),
    # JSON. Null once it has been sent.
    Column("message", Text().with_variant(mysql.LONGTEXT(charset="utf8mb4"), "mysql", "mariadb")),
    Index("beatqueue_outbox_due", "namespace", "due_at"),
)


def creation(kind: str) -> list[str]:
    """The statements that make the table in one of `DIALECTS`."""
    # MySQL has no IF NOT EXISTS for an index.
    indexes = [CreateIndex(index, if_not_exists=kind != "mysql") for index in outbox.indexes]
    parts: list[Any] = [CreateTable(outbox, if_not_exists=True), *indexes]
    lock = [f"SELECT pg_advisory_xact_lock({_CREATION_LOCK})"] if kind == "postgresql" else []
    return lock + [str(part.compile(dialect=DIALECTS[kind].dialect())) for part in parts]
