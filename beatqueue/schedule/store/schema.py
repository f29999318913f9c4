"""Bringing the database to this release's schema, safely when replicas start together."""

import io
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from threading import Lock
from typing import Any
from uuid import uuid4

from sqlalchemy import URL, Connection, column, func, inspect, select, table

from beatqueue.schedule.errors import DatabaseAway, NewerSchema, SchemaMismatch
from beatqueue.schedule.names import digest
from beatqueue.schedule.store.bulk import insert_new
from beatqueue.schedule.store.database import LOCK_WAIT_SECONDS, LONG_STALL_MS, Database
from beatqueue.schedule.store.tables import REVISION, VERSION_TABLE, namespaces

logger = logging.getLogger(__name__)

_IN_WHEEL = Path(__file__).parents[1] / "alembic"
_IN_CHECKOUT = Path(__file__).parents[3] / "alembic"
MIGRATIONS = _IN_WHEEL if _IN_WHEEL.is_dir() else _IN_CHECKOUT
_upgrading = Lock()


def migrate(database: Database, allowed: bool = True) -> bool:
    """Return whether anything had to be done. Raises `NewerSchema` if a later release got there first."""
    with database.read() as connection:
        if (stored := _stored_revision(connection)) == REVISION:
            return False
    with _quiet_alembic():
        _refuse_if_newer(stored)
        if not allowed:
            raise SchemaMismatch(
                f"The scheduler's database has {f'schema {stored}' if stored else 'no tables'}, and this "
                f"release needs schema {REVISION}. As beatqueue_auto_migrate is off, "
                "run: beatqueue db upgrade"
            )
        return _upgrade(database)


def upgrade_script(url: URL, since: str | None = None) -> str:
    """The SQL that `migrate` would run on a database with the schema `since`. It connects to nothing."""
    from alembic.command import upgrade

    with _quiet_alembic():
        _refuse_if_newer(since)
        config = _config()
        config.output_buffer = script = io.StringIO()
        config.attributes["dialect"] = url.get_backend_name()
        upgrade(config, f"{since}:{REVISION}" if since else REVISION, sql=True)
    return script.getvalue()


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


def _config() -> Any:
    # Alembic takes time and memory to import, which most starts can spare.
    from alembic.config import Config

    config = Config()
    config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
    return config


def _refuse_if_newer(stored: str | None) -> None:
    from alembic.script import ScriptDirectory

    if stored and stored not in {s.revision for s in ScriptDirectory.from_config(_config()).walk_revisions()}:
        raise NewerSchema(
            f"The scheduler's database has schema {stored}, which is newer than this release's {REVISION}. "
            "It was left untouched. Upgrade beatqueue, or set beatqueue_database_url to another database."
        )


def _upgrade(database: Database) -> bool:
    from alembic.command import upgrade

    # Alembic keeps its context in a module, so one thread at a time.
    with _upgrading, database.write(LONG_STALL_MS) as connection, _alone(connection):
        if (stored := _stored_revision(connection)) == REVISION:
            return False
        _refuse_if_newer(stored)
        config = _config()
        config.attributes["connection"] = connection
        upgrade(config, REVISION)
    logger.info("Migrated the scheduler's database to schema %s.", REVISION)
    return True


@contextmanager
def _alone(connection: Connection) -> Iterator[None]:
    if connection.dialect.name == "postgresql":
        connection.execute(select(func.pg_advisory_xact_lock(digest(VERSION_TABLE.encode()))))
    if connection.dialect.name != "mysql":
        yield
        return
    if not connection.scalar(select(func.get_lock(VERSION_TABLE, LOCK_WAIT_SECONDS))):
        raise DatabaseAway("another process is migrating it")
    try:
        yield
        # This lock is the session's, so the new version must be visible before it goes.
        connection.exec_driver_sql("COMMIT")
    finally:
        connection.execute(select(func.release_lock(VERSION_TABLE)))


def identity(database: Database, namespace: str) -> str:
    """What tells this database from any other that holds the same namespace."""
    query = select(namespaces.c.identity).where(namespaces.c.name == namespace)
    with database.read() as connection:
        if known := connection.scalar(query):
            return str(known)
    with database.write() as connection:
        insert_new(connection, namespaces, ("name", "identity", "revision"), [(namespace, uuid4().hex, 0)])
        return str(connection.execute(query).scalar_one())


def _stored_revision(connection: Connection) -> str | None:
    if not inspect(connection).has_table(VERSION_TABLE):
        return None
    revision: str | None = connection.scalar(select(column("version_num")).select_from(table(VERSION_TABLE)))
    return revision
