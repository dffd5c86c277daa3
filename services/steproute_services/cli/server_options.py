"""The options that `up` and `serve` share. Each is named after the field of `Settings` that it fills."""

import ipaddress
import re
from collections.abc import Callable
from typing import Any

import click

from steproute_services.cli.apply import overwrite_option, rotate_keys_option
from steproute_services.cli.connection import READABLE_FILE, data_dir_option, validate_tls
from steproute_services.mesh.settings import Settings
from steproute_services.mesh.tls import TlsConfig

PORT = click.IntRange(0, 65535)
HOST_AND_PORT = r"[^\s,/=]+:\d{1,5}"
# An unencoded delimiter in a password would move part of it into the host, port or path, which errors quote.
URL_HOST = r"([\w.-]*|\[[\da-fA-F:]+\])(:\d{1,5})?"
URL_PATH_AND_QUERY = r"(/[^\s@?#]*)?(\?[^\s@=]*(=\S*)?)?"
ENCODING_HINT = "with any of @ / ? # [ ] % in the user or password percent-encoded"


def build_pattern_validator(pattern: str, expected: str) -> Callable[[click.Context, click.Parameter, str], str]:
    """Return an option callback that requires `pattern`. Its error omits the value, which may contain a password."""

    def validate_value(_context: click.Context, _option: click.Parameter, value: str) -> str:
        if value and not re.fullmatch(pattern, value.strip()):
            raise click.BadParameter(f"expected {expected}.")
        return value.strip()

    return validate_value


def _parse_ip_address(_context: click.Context, _option: click.Parameter, value: str) -> str:
    try:
        return "127.0.0.1" if value.lower() == "localhost" else str(ipaddress.ip_address(value))
    except ValueError:
        raise click.BadParameter(f"{value!r} is not an IP address, such as 127.0.0.1 or 0.0.0.0.") from None


_OPTIONS = (
    click.option(
        "--config",
        type=READABLE_FILE,
        help="A configuration file to apply at start.",
    ),
    overwrite_option,
    rotate_keys_option,
    data_dir_option,
    click.option(
        "--host",
        default="127.0.0.1",
        show_default=True,
        callback=_parse_ip_address,
        help="The IP address to listen on.",
    ),
    click.option("--http-port", type=PORT, default=8080, show_default=True, help="HTTP port; 0 picks a free one."),
    click.option("--tls-cert", type=READABLE_FILE, help="Listen with TLS, using this PEM certificate."),
    click.option("--tls-key", type=READABLE_FILE, help="The certificate's PEM key."),
    click.option(
        "--kafka",
        metavar="HOSTS",
        default="",
        callback=build_pattern_validator(
            rf"{HOST_AND_PORT}(,{HOST_AND_PORT})*", "HOST:PORT, or several joined by commas"
        ),
        help="Send events through these Kafka brokers.",
    ),
    click.option(
        "--kafka-topic-prefix",
        default="steproute",
        show_default=True,
        callback=build_pattern_validator(r"[A-Za-z0-9._-]{1,200}", "letters, digits, dots, dashes and underscores"),
        help="Starts the names of topics and consumer groups.",
    ),
    click.option(
        "--event-log-mb",
        type=click.IntRange(1),
        default=4096,
        show_default=True,
        help="Reject new calls when the local event log's backlog reaches this size.",
    ),
    click.option(
        "--retention-days",
        type=click.IntRange(0, 10_000),
        default=0,
        help="Delete records that are older.  [default: keep them]",
    ),
    click.option(
        "--clickhouse",
        metavar="URL",
        default="",
        callback=build_pattern_validator(
            rf"(?!.*[?&]password=)https?://([^\s/?#\[\]]*@)?{URL_HOST}{URL_PATH_AND_QUERY}",
            f"a URL such as https://user:password@host:8443/database, {ENCODING_HINT}",
        ),
        help="Keep records in this ClickHouse server.",
    ),
    click.option(
        "--database",
        metavar="URL",
        default="",
        callback=build_pattern_validator(
            rf"postgres(ql)?(\+psycopg)?://([^\s@]*@)?{URL_HOST}{URL_PATH_AND_QUERY}",
            f"a URL such as postgresql://user:password@host:5432/database, {ENCODING_HINT}",
        ),
        help="Keep settings and learned state in this PostgreSQL database.",
    ),
    click.option(
        "--prices-url",
        metavar="URL",
        default="",
        callback=build_pattern_validator(rf"https?://{URL_HOST}{URL_PATH_AND_QUERY}", "an http or https URL"),
        help="Refresh list prices hourly from this genai-prices URL.  [default: use the bundled prices]",
    ),
    click.option(
        "--log-level",
        type=click.Choice(["debug", "info", "warning", "error"], case_sensitive=False),
        default="info",
        show_default=True,
        help="The minimum level to log.",
    ),
)


def add_server_options(command: Callable[..., Any]) -> Callable[..., Any]:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


def build_settings(options: dict[str, Any]) -> Settings:
    tls = TlsConfig(**{name.removeprefix("tls_"): value for name, value in options.items() if name.startswith("tls_")})
    others = {name: value for name, value in options.items() if not name.startswith("tls_")}
    return Settings(service_token="", tls=validate_tls(tls), **others)
