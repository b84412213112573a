"""Runs are assigned to workers, which say what they can take."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    # In place: a batch would copy SQLite's table, and dropping the old one deletes its events.
    op.add_column("runs", sa.Column("memory_gb", sa.Double(), nullable=True))
    op.add_column("runs", sa.Column("assignment", sa.JSON(), nullable=True))
    op.add_column("runs", sa.Column("assigned_until", sa.Double(), nullable=True))
    op.create_index("ix_runs_assigned_until", "runs", ["assigned_until"])
    op.drop_index("ix_runs_state_is_blocked_owner_needs_priority_number", "runs")
    group = ["owner", "kind", "needs", "memory_gb", "priority"]
    op.create_index(
        "ix_runs_line", "runs", ["state", "is_blocked", *group, "number", "assigned_until"]
    )

    op.add_column("workers", sa.Column("kinds", sa.JSON(), nullable=True))
    op.add_column("workers", sa.Column("experiment_id", sa.Text(), nullable=True))
    for name, default in (("uses_celery", sa.false()), ("is_reachable", sa.true())):
        op.add_column(
            "workers", sa.Column(name, sa.Boolean(), nullable=False, server_default=default)
        )
