"""Runs the migrations on the connection, and under the lock, that `schema.migrate` holds."""

from alembic import context

from beatqueue.schedule.store.tables import VERSION_TABLE, metadata

context.configure(
    connection=context.config.attributes["connection"],
    target_metadata=metadata,
    version_table=VERSION_TABLE,
    transactional_ddl=True,
)
with context.begin_transaction():
    context.run_migrations()
