"""Bringing the database to this release's schema, safely when replicas start together."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from uuid import uuid4

from sqlalchemy import Connection, column, func, inspect, select, table

from beatqueue.schedule.errors import NewerSchema
from beatqueue.schedule.names import digest
from beatqueue.schedule.store.bulk import insert_new
from beatqueue.schedule.store.database import LONG_STALL_MS, Database
from beatqueue.schedule.store.tables import REVISION, VERSION_TABLE, namespaces

logger = logging.getLogger(__name__)

_IN_WHEEL = Path(__file__).parents[1] / "alembic"
_IN_CHECKOUT = Path(__file__).parents[3] / "alembic"
MIGRATIONS = _IN_WHEEL if _IN_WHEEL.is_dir() else _IN_CHECKOUT


def migrate(database: Database) -> None:
    """Raises `NewerSchema`, having changed nothing, if a later release got there first."""
    with database.read() as connection:
        if _stored_revision(connection) == REVISION:
            return
    with _quiet_alembic():
        _upgrade(database)


@contextmanager
def _quiet_alembic() -> Iterator[None]:
    """At INFO it lists its plugins and assumptions, which would bury beat's own first lines."""
    alembic_logger = logging.getLogger("alembic")
    level = alembic_logger.level
    alembic_logger.setLevel(logging.WARNING)
    try:
        yield
    finally:
        alembic_logger.setLevel(level)


def _upgrade(database: Database) -> None:
    # Alembic takes time and memory to import, which most starts can spare.
    from alembic.command import upgrade
    from alembic.config import Config
    from alembic.script import ScriptDirectory

    config = Config()
    config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
    known = {script.revision for script in ScriptDirectory.from_config(config).walk_revisions()}
    with database.write(LONG_STALL_MS) as connection:
        if not database.is_sqlite:
            connection.execute(select(func.pg_advisory_xact_lock(digest(VERSION_TABLE.encode()))))
        stored = _stored_revision(connection)
        if stored == REVISION:
            return
        if stored is not None and stored not in known:
            raise NewerSchema(
                f"The scheduler's database has schema {stored}, which is newer than this release's "
                f"{REVISION}. It was left untouched. Upgrade beatqueue, or set beatqueue_database_url to "
                "another database."
            )
        config.attributes["connection"] = connection
        upgrade(config, REVISION)
    logger.info("Migrated the scheduler's database to schema %s.", REVISION)


def identity(database: Database, namespace: str) -> str:
    """What tells this database from any other that holds the same namespace."""
    query = select(namespaces.c.identity).where(namespaces.c.name == namespace)
    with database.write() as connection:
        insert_new(connection, namespaces, ("name", "identity", "revision"), [(namespace, uuid4().hex, 0)])
        return str(connection.execute(query).scalar_one())


def _stored_revision(connection: Connection) -> str | None:
    if not inspect(connection).has_table(VERSION_TABLE):
        return None
    revision: str | None = connection.scalar(select(column("version_num")).select_from(table(VERSION_TABLE)))
    return revision
