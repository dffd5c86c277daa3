"""Options and formatting that the report commands share."""

import functools
import re
import time
from collections.abc import Callable
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

import click

from steproute_services.cli.connection import with_connection, workspace_option

if TYPE_CHECKING:
    from google.protobuf.message import Message


UNIT_SECONDS = {"m": 60, "h": 3600, "d": 86_400, "w": 604_800}

json_option = click.option("--json", "as_json", is_flag=True, help="Print the whole report as JSON.")


def _parse_time_option(_context: click.Context, _option: click.Parameter, text: str | None) -> dict[str, int] | None:
    """Parse a relative time such as `7d`, or an ISO 8601 time (UTC by default), into `Timestamp` fields."""
    if not text:
        return None
    if relative := re.fullmatch(r"(\d{1,6}) ?([mhdw])", text.strip().lower()):
        return {"seconds": int(time.time()) - int(relative[1]) * UNIT_SECONDS[relative[2]]}
    try:
        timestamp = datetime.fromisoformat(text.strip().upper())
    except ValueError:
        raise click.BadParameter(
            f"{text!r} is not a time such as 7d, 12h, 30m, 2027-01-31 or 2027-01-31T09:00."
        ) from None
    return {"seconds": int(timestamp.replace(tzinfo=timestamp.tzinfo or UTC).timestamp())}


def _parse_where_options(_context: click.Context, _option: click.Parameter, pairs: tuple[str, ...]) -> dict[str, str]:
    conditions: dict[str, str] = {}
    for pair in pairs:
        name, equals, value = pair.partition("=")
        if not equals:
            raise click.BadParameter(f"{pair!r} is not NAME=VALUE, such as agent=support-bot.")
        if conditions.setdefault(normalize_dimension(name), value) != value:
            raise click.BadParameter(f"{name} is given two values; no call has both.")
    return conditions


def normalize_dimension(name: str) -> str:
    return name.strip().lower().replace("-", "_")


def with_filter(command: Callable[..., None]) -> Callable[..., None]:
    """Add the filter and connection options to `command`, and pass it `connection` and `call_filter: Filter`."""

    @click.option("--since", callback=_parse_time_option, metavar="WHEN", help="Such as 7d, 12h or 2027-01-31, in UTC.")
    @click.option("--until", callback=_parse_time_option, metavar="WHEN", help="The first moment that is left out.")
    @click.option(
        "--where", multiple=True, callback=_parse_where_options, metavar="NAME=VALUE", help="Only such calls."
    )
    @workspace_option
    @with_connection
    @functools.wraps(command)
    def wrapper(*, since: Any, until: Any, where: dict[str, str], workspace: str, **arguments: Any) -> None:
        from steproute.analytics.v1.reports_pb2 import Filter

        command(call_filter=Filter(workspace=workspace, start_time=since, end_time=until, where=where), **arguments)

    return wrapper


def print_json(report: Message) -> None:
    from google.protobuf.json_format import MessageToJson

    click.echo(MessageToJson(report, preserving_proto_field_name=True, always_print_fields_with_no_presence=True))


def format_usd(nano_usd: int) -> str:
    """Format `nano_usd` as exact dollars, with at least two decimal places."""
    integer_part, fraction = divmod(abs(nano_usd), 10**9)
    return f"{'-' if nano_usd < 0 else ''}${integer_part:,}.{f'{fraction:09}'.rstrip('0').ljust(2, '0')}"
