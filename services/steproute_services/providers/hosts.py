"""The compatible hosts of `hosts.toml`: provider kinds that differ from `openai-compatible` only in data."""

import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from steproute.admin.v1.config_pb2 import Provider


class CompatibleHost(NamedTuple):
    name: str = ""
    base_url: str = ""
    """Empty if the operator must set one."""
    domains: Sequence[str] = ()
    """A provider whose base URL is in one of these domains is this host, whatever its kind."""
    api_key_variable: str = ""
    base_url_variable: str = ""
    """The environment variable from which the host's SDK reads a base URL."""
    version_path: str = ""
    """The path that the SDK appends to that base URL."""
    is_self_hosted: bool = False
    """Whether the operator runs it, so that the API key is optional and the default address may be another server's."""
    price_vendor: str = ""
    """The host's id in the price catalogue."""
    surcharged_domains: Sequence[str] = ()
    """Regional endpoints, which cost 10% more than the catalogue's price."""
    models: Sequence[str] = ()
    """The models that are enabled when it is connected automatically, cheapest first."""
    supports_cache_markers: bool = False
    """Whether it documents `cache_control` on text parts, so that Steproute may add markers."""
    quirks: Sequence[Mapping[str, Any]] = ()


HOSTS = {
    name: CompatibleHost(name, **fields)
    for name, fields in tomllib.loads(Path(__file__).with_name("hosts.toml").read_text()).items()
}
UNKNOWN_HOST = CompatibleHost()


def find_host(provider: Provider) -> CompatibleHost:
    """Return the host that `provider` names as its kind, else the one at its base URL, else `UNKNOWN_HOST`."""
    if provider.host in HOSTS:
        return HOSTS[provider.host]
    hostname = f".{urlsplit(provider.base_url).hostname}"
    return next(
        (host for host in HOSTS.values() for domain in host.domains if hostname.endswith(f".{domain}")), UNKNOWN_HOST
    )
