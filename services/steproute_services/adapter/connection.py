"""A provider with its credential and headers resolved."""

import hashlib
import os
import re
from collections.abc import Iterable

import httpx
import orjson

from steproute.admin.v1.config_pb2 import PROVIDER_KIND_BEDROCK, Provider
from steproute.common.v1.conversation_pb2 import WireFormat
from steproute_services.adapter.auth.credentials import Credential, parse_access_keys
from steproute_services.adapter.auth.identity import CloudIdentity, IdentityRegistry
from steproute_services.common.encryption import decrypt_credential
from steproute_services.common.errors import SteprouteError
from steproute_services.config.provider_settings import HEADER_VALUE_PATTERN
from steproute_services.providers.families import get_model_spec
from steproute_services.providers.hosts import HOSTS, find_host
from steproute_services.providers.kinds import PROVIDER_SPECS

MAX_MESSAGE_CHARACTERS = 600
# A substring of a secret of this length, anywhere in a message, is treated as a quotation of it.
CREDENTIAL_FRAGMENT_LENGTH = 12
# A shorter credential is a placeholder for a server without authentication, and would match ordinary words.
MIN_CREDENTIAL_LENGTH = 4
# A shorter word of a header's value, such as a tenant or `Bearer`, is no secret.
MIN_HEADER_SECRET_LENGTH = 8


class ProviderConnection:
    """`credential_error` is empty unless the credential or a header is unusable."""

    def __init__(
        self,
        provider: Provider,
        sealing_key: str,
        identities: IdentityRegistry,
        model_id: str = "",
        required_format: WireFormat.ValueType | None = None,
    ) -> None:
        """`model_id` selects among a cloud's APIs. It is empty for listing the catalogue."""
        self.name = provider.name
        self.spec = get_model_spec(provider.kind, model_id) if model_id else PROVIDER_SPECS[provider.kind]
        self.host = find_host(provider)
        self.api_url = self.spec.build_api_url(provider)
        self.format = self.spec.select_format(required_format)
        try:
            api_key, extra_headers = _read_api_key(provider, sealing_key), _read_headers(provider)
            self.credential_error = ""
        except (SteprouteError, ValueError) as error:
            api_key, extra_headers, self.credential_error = "", {}, str(error)
        self.signer: Credential | None = None
        """Set if the credential is a pair of AWS access keys."""
        self.identity: CloudIdentity | None = None
        if provider.kind == PROVIDER_KIND_BEDROCK:
            self.signer = parse_access_keys(api_key, provider.region)
        if provider.cloud_identity and not (provider.sealed_api_key or provider.api_key_env):
            self.identity = identities.get_identity(provider)
        header_key = "" if self.signer else api_key
        auth_headers = self.spec.build_auth_headers(header_key) if header_key else {}
        self.headers = httpx.Headers(self.spec.build_headers("") | extra_headers | auth_headers)
        header_words = " ".join(extra_headers.values()).split()
        self._secrets = [api_key, *(word for word in header_words if len(word) >= MIN_HEADER_SECRET_LENGTH)]
        # Stored reasoning state is tagged with this, so a setting that is unset must not change it.
        account = filter(None, (provider.project, provider.region, sorted(extra_headers.items()), bool(self.identity)))
        self.fingerprint = hashlib.sha256(orjson.dumps([provider.base_url, api_key, *account])).digest()

    def redact_message(self, message: str) -> str:
        """Return `message` as one bounded line, with each word that contains a fragment of a secret masked."""
        credential = self.identity.credential if self.identity else self.signer
        secrets = [*self._secrets, *(credential.secrets if credential else ())]
        return _redact_secrets(message[: 2 * MAX_MESSAGE_CHARACTERS], secrets)[:MAX_MESSAGE_CHARACTERS]


def _redact_secrets(message: str, secrets: Iterable[str]) -> str:
    words = message.split()
    for secret in secrets:
        if (length := min(len(secret), CREDENTIAL_FRAGMENT_LENGTH)) >= MIN_CREDENTIAL_LENGTH:
            words = [
                "[credential]"
                if any(word[start : start + length] in secret for start in range(len(word) - length + 1))
                else word
                for word in words
            ]
    return " ".join(words)


def _read_api_key(provider: Provider, sealing_key: str) -> str:
    """Return the provider's credential, or "" if it has none. Raise if it is missing or invalid."""
    if provider.sealed_api_key:
        api_key = decrypt_credential(sealing_key, provider.sealed_api_key).strip()
    elif (host := HOSTS.get(provider.host)) and host.is_self_hosted and provider.api_key_env == host.api_key_variable:
        api_key = os.environ.get(provider.api_key_env, "").strip()
    else:
        api_key = _read_variable(provider.api_key_env) if provider.api_key_env else ""
    if not re.fullmatch(r"[!-~]*", api_key):
        raise ValueError("the credential contains whitespace or a character outside printable ASCII")
    return api_key


def _read_headers(provider: Provider) -> dict[str, str]:
    headers = dict(provider.headers)
    for name, variable in provider.headers_env.items():
        headers[name] = _read_variable(variable)
        if not HEADER_VALUE_PATTERN.fullmatch(headers[name]):
            raise ValueError(f"the variable {variable} must hold at most 8,192 printable ASCII characters")
    return headers


def _read_variable(name: str) -> str:
    if not (value := os.environ.get(name, "").strip()):
        raise ValueError(f"the variable {name} is not set where the adapter runs")
    return value
