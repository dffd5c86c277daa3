"""`steproute sql`: run a read-only SQL query on the records."""

import json
import sys

import click

from steproute_services.cli.connection import Connection, with_connection
from steproute_services.cli.output import print_table
from steproute_services.supervisor.data_dir import DataDir


@click.command("sql")
@click.argument("query")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object a line.")
@with_connection
def command(connection: Connection, query: str, as_json: bool) -> None:
    """Run one read-only ClickHouse query; `-` reads it from standard input.

    The views are calls, outcomes, call_outcomes, attempts, runs, steps, daily_spend, explorations, findings and
    dead_letters. With no mesh running, it reads the data directory.
    """
    lines = _run_query(connection, _read_query(query))
    if as_json:
        click.echo(lines, nl=False)
    elif rows := [json.loads(line, parse_float=str) for line in lines.splitlines()]:
        print_table(list(rows[0]), ([_format_cell(value) for value in row.values()] for row in rows))
    else:
        click.echo("No rows.", err=True)


def _read_query(query: str) -> str:
    """Return `query`, or standard input if it is `-`, validated as UTF-8."""
    try:
        return (sys.stdin.buffer.read() if query == "-" else query.encode()).decode("utf-8-sig")
    except UnicodeError:
        raise click.ClickException("The query is not UTF-8 text.") from None


def _run_query(connection: Connection, query: str) -> bytes:
    """Return the result as JSON lines, from the mesh or, if none is running, from the data directory."""
    data_dir = connection.data_dir
    if not connection.address and not DataDir(data_dir).read_mesh_info() and (data_dir / "analytics").is_dir():
        from steproute_services.analytics.offline import query_embedded

        return query_embedded(data_dir, query)
    from steproute.analytics.v1.analytics_pb2 import QueryRequest
    from steproute.analytics.v1.analytics_pb2_grpc import AnalyticsServiceStub

    parts = connection.create_stub(AnalyticsServiceStub).Query(QueryRequest(sql=query))
    return b"".join(part.json_lines for part in parts)


def _format_cell(value: object) -> str:
    return value if isinstance(value, str) else "" if value is None else json.dumps(value, ensure_ascii=False)
