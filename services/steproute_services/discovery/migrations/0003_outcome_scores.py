"""Add each outcome's numeric score, and each call's position among those that its candidate served."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.add_column("discovery_outcomes", sa.Column("score", sa.Double))
    op.add_column("discovery_calls", sa.Column("call_number", sa.BigInteger, nullable=False, server_default="0"))
