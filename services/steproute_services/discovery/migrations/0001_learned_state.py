"""Create the tables of learned steps, credit, and the calls and outcomes that are matched with each other."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    def key(*names: str) -> list[sa.Column[str]]:
        return [sa.Column(name, sa.Text, primary_key=True) for name in names]

    def counters(*names: str) -> list[sa.Column[int]]:
        return [sa.Column(name, sa.BigInteger, nullable=False, server_default="0") for name in names]

    op.create_table(
        "discovery_workspaces",
        *key("workspace"),
        *counters("version", "purges", "config_version", "granted", "outcomes"),
        *(sa.Column(name, sa.Text, nullable=False, server_default="") for name in ("config_digest", "newest_call")),
    )
    op.create_table(
        "discovery_agents",
        *key("workspace", "agent"),
        sa.Column("credit", sa.BigInteger),
        *counters("funded", "day", "spent"),
        sa.Column("top_up_id", sa.Text, nullable=False),
    )
    op.create_table(
        "discovery_steps",
        *key("workspace", "agent", "step_id"),
        sa.Column("state", sa.LargeBinary, nullable=False),
        sa.Column("verdict", sa.LargeBinary, nullable=False),
        *counters("version", "keep_until", "realised", "on_offer", "exploration"),
    )
    op.create_index("discovery_steps_by_version", "discovery_steps", ["workspace", "version"])
    op.create_table(
        "discovery_calls",
        *key("workspace", "call_id"),
        *(sa.Column(name, sa.Text, nullable=False) for name in ("run_id", "agent", "step_id", "model")),
        *counters("era"),
        sqlite_with_rowid=False,
    )
    op.create_index("discovery_calls_by_run", "discovery_calls", ["workspace", "run_id"])
    op.create_table(
        "discovery_outcomes",
        *key("workspace", "subject"),
        sa.Column("good", sa.Boolean, nullable=False),
        sa.Column("call_id", sa.Text, nullable=False),
        *counters("version"),
        sqlite_with_rowid=False,
    )
    op.create_index("discovery_outcomes_by_version", "discovery_outcomes", ["workspace", "version"])
