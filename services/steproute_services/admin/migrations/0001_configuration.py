"""Create the current configuration's one row, and the list of versions."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    current = op.create_table(
        "config_current",
        sa.Column("version", sa.BigInteger, nullable=False),
        sa.Column("state", sa.LargeBinary, nullable=False),
        sa.Column("snapshot", sa.LargeBinary, nullable=False),
    )
    op.bulk_insert(current, [{"version": 0, "state": b"", "snapshot": b""}])
    op.create_table(
        "config_versions",
        sa.Column("version", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("create_seconds", sa.BigInteger, nullable=False),
        sa.Column("author", sa.Text, nullable=False),
        sa.Column("summary", sa.Text, nullable=False),
        sa.Column("undo_version", sa.BigInteger, nullable=False),
        sa.Column("config", sa.LargeBinary, nullable=False),
    )
