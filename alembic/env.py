"""Runs the migrations on the connection, and under the lock, that `schema.migrate` holds, or prints them."""

from alembic import context

from beatqueue.schedule.store.tables import VERSION_TABLE, metadata

given = context.config.attributes
if context.is_offline_mode():
    target = {"dialect_name": given["dialect"], "literal_binds": True}
else:
    target = {"connection": given["connection"], "transactional_ddl": True}
context.configure(target_metadata=metadata, version_table=VERSION_TABLE, **target)
with context.begin_transaction():
    context.run_migrations()
