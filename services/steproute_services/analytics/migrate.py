"""Applies the numbered SQL files in `migrations/`, and the retention period.

Every statement is idempotent, so neither an interrupted migration nor concurrent replicas need a lock.
"""

from importlib.resources import files

from clickhouse_connect.driver import Client

from steproute_services.common.errors import StartupError

CREATE_MIGRATIONS_TABLE = """
CREATE TABLE IF NOT EXISTS migrations (version UInt32, name String, time DateTime('UTC') DEFAULT now())
ENGINE = ReplacingMergeTree ORDER BY version
"""
EXPIRING_TABLES = ("call_records", "outcome_records", "exploration_records", "dead_letter_records")


def apply_migrations(client: Client) -> None:
    """Apply the pending migrations. Raises `StartupError` if the schema is newer than this version."""
    scripts = sorted(files(__package__).joinpath("migrations").iterdir(), key=lambda script: script.name)
    client.command(CREATE_MIGRATIONS_TABLE)
    applied_version = int(client.raw_query("SELECT max(version) FROM migrations"))
    if applied_version > len(scripts):
        raise StartupError(
            f"The analytics tables have version {applied_version}, written by a newer Steproute; "
            f"this one reads up to {len(scripts)}."
        )
    for version, script in enumerate(scripts[applied_version:], applied_version + 1):
        for statement in script.read_text().removesuffix(";\n").split(";\n"):
            client.command(statement)
        client.command(f"INSERT INTO migrations (version, name) SELECT {version}, '{script.name}'")


def set_retention(client: Client, days: int) -> None:
    """Set a TTL of `days` on `EXPIRING_TABLES`, or remove it for 0.

    `finding_records` never expires, because it determines which models are confirmed.
    """
    for table in EXPIRING_TABLES:
        query = f"SELECT engine_full FROM system.tables WHERE database = currentDatabase() AND name = '{table}'"
        definition = client.raw_query(query).decode()
        if days and f"toIntervalDay({days})" not in definition:
            client.command(f"ALTER TABLE {table} MODIFY TTL time + toIntervalDay({days})")
        elif not days and " TTL " in definition:
            client.command(f"ALTER TABLE {table} REMOVE TTL")
