"""Add the counters behind the gate's spending limits, and the table of credit reservations."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    counters = {
        "discovery_workspaces": ("initial_tests_day", "initial_tests_spent"),
        "discovery_steps": ("initial_test_count", "reserved", "required_saving"),
    }
    for table, names in counters.items():
        for name in names:
            op.add_column(table, sa.Column(name, sa.BigInteger, nullable=False, server_default="0"))
    op.create_table(
        "discovery_credit_reservations",
        *(sa.Column(name, sa.Text, primary_key=True) for name in ("workspace", "call_id")),
        sa.Column("agent", sa.Text, nullable=False),
        *(sa.Column(name, sa.BigInteger, nullable=False) for name in ("amount", "expires")),
    )
