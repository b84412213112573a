"""A dataset's pages are of any length, so that long rows make short pages."""

from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.alter_column("dataset_pages", "number", new_column_name="first_row")
    # No page takes another's key on the way: there were 500 at most.
    op.execute("UPDATE dataset_pages SET first_row = 1000 * first_row")
