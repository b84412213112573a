"""A database knows its store, people have a storage quota and can leave, and checkpoints can go."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.create_table(
        "identity",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("place", sa.Text(), nullable=False),
        sa.Column("store", sa.Text(), nullable=False),
        sa.Column("inherited", sa.JSON(), nullable=False),
        sa.Column("commits", sa.BigInteger(), nullable=False),
        sa.Column("seen_at", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_identity"),
    )

    op.add_column("users", sa.Column("storage_gb", sa.Double(), nullable=True))
    op.execute("UPDATE users SET storage_gb = 1000")
    op.add_column(
        "users", sa.Column("is_disabled", sa.Boolean(), nullable=False, server_default=sa.false())
    )

    op.add_column(
        "runs", sa.Column("expected_bytes", sa.BigInteger(), nullable=False, server_default="0")
    )
    op.add_column("runs", sa.Column("checkpoints_dropped_at", sa.Double(), nullable=True))
    op.add_column("runs", sa.Column("deleted_ancestors", sa.JSON(), nullable=True))
    op.create_index("ix_runs_owner", "runs", ["owner"])
