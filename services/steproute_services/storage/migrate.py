"""Brings one package's tables up to date with its Alembic revisions."""

from pathlib import Path

import sqlalchemy as sa

from steproute_services.common.errors import StartupError

MIGRATION_LOCK = 0x57E9


def apply_migrations(connection: sa.Connection, migrations: Path, schema_name: str) -> None:
    """Apply pending revisions in the caller's transaction, under a lock. Raise `StartupError` on a newer schema."""
    if connection.dialect.name == "postgresql":
        connection.execute(sa.select(sa.func.pg_advisory_xact_lock(MIGRATION_LOCK)))
    version_table = sa.table(f"{schema_name}_schema_version", sa.column("version_num"))
    stored_revision = (
        connection.scalar(version_table.select()) if sa.inspect(connection).has_table(version_table.name) else None
    )
    known_revisions = sorted(path.name[:4] for path in migrations.glob("[0-9]*.py"))
    if stored_revision is not None and stored_revision not in known_revisions:
        raise StartupError(
            f"The {schema_name} tables have format {stored_revision}, written by a newer Steproute; "
            f"this one reads up to {known_revisions[-1]}."
        )
    if stored_revision != known_revisions[-1]:
        _run_upgrades(connection, migrations, version_table.name, stored_revision)


def _run_upgrades(connection: sa.Connection, migrations: Path, version_table: str, stored_revision: str | None) -> None:
    # Alembic is slow to import, and most starts have nothing to migrate.
    from alembic.operations import Operations
    from alembic.runtime.migration import MigrationContext, MigrationStep
    from alembic.script import ScriptDirectory

    scripts = ScriptDirectory(migrations, version_locations=[migrations])
    pending = reversed(list(scripts.iterate_revisions("head", stored_revision)))
    steps = [MigrationStep.upgrade_from_script(scripts.revision_map, script) for script in pending]
    context = MigrationContext.configure(connection, opts={"version_table": version_table, "fn": lambda *_: steps})
    with Operations.context(context):
        context.run_migrations()
