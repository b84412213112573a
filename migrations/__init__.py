"""Alembic's migrations. `knowlab migrate` applies them, and so does the API when it starts."""
