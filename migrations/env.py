"""Runs the migrations on the connection, and in the transaction, that the caller gives."""

from alembic import context

from knowlab.core.store.tables import Table

context.configure(
    connection=context.config.attributes["connection"],
    target_metadata=Table.metadata,
    render_as_batch=True,
)
with context.begin_transaction():
    context.run_migrations()
