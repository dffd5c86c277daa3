"""Add runs, their outcomes, and each agent's comparison of routed runs with control runs."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.add_column("discovery_workspaces", sa.Column("run_outcomes", sa.BigInteger, nullable=False, server_default="0"))
    op.add_column("discovery_agents", sa.Column("run_state", sa.LargeBinary))
    for table, key_columns, value_column in (
        ("discovery_runs", ("workspace", "run_id", "agent"), sa.Column("state", sa.LargeBinary, nullable=False)),
        ("discovery_run_outcomes", ("workspace", "run_id"), sa.Column("score", sa.Integer, nullable=False)),
    ):
        op.create_table(
            table,
            *(sa.Column(name, sa.Text, primary_key=True) for name in key_columns),
            value_column,
            sa.Column("version", sa.BigInteger, nullable=False),
            sqlite_with_rowid=False,
        )
        op.create_index(f"{table}_by_version", table, ["workspace", "version"])
