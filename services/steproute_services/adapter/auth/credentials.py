"""Credentials that compute the authentication headers of each request."""

import hmac
import math
import re
import time
from collections.abc import Mapping
from hashlib import sha256
from typing import Protocol
from urllib.parse import quote

import httpx

SIGNING_SERVICE = "bedrock"
# Bedrock API keys have no colon.
ACCESS_KEYS_PATTERN = re.compile(r"([A-Z0-9]{16,128}):([^:]+)(?::(.+))?")


class Credential(Protocol):
    secrets: tuple[str, ...]
    expiry_time: float
    """In seconds since 1970."""

    def build_headers(self, method: str, url: httpx.URL, content: bytes) -> Mapping[str, str]: ...


class BearerToken:
    def __init__(self, token: str, expiry_time: float, extra_headers: Mapping[str, str] | None = None) -> None:
        self.secrets: tuple[str, ...] = (token,)
        self.expiry_time = expiry_time
        self._headers = {"authorization": f"Bearer {token}", **(extra_headers or {})}

    def build_headers(self, method: str, url: httpx.URL, content: bytes) -> Mapping[str, str]:
        return self._headers


class AwsSigner:
    """Signature Version 4. botocore's signer takes several times as long, and static keys would need the extra."""

    # botocore does not expose the expiry. It renews its credentials 15 minutes before it.
    expiry_time = math.inf

    def __init__(self, region: str, access_key_id: str, secret_key: str, session_token: str | None = None) -> None:
        self.secrets: tuple[str, ...] = (secret_key, session_token or "")
        self._region, self._access_key_id, self._secret_key = region, access_key_id, secret_key
        self._token_headers = {"x-amz-security-token": session_token} if session_token else {}
        self._date, self._signing_key = "", b""

    def build_headers(self, method: str, url: httpx.URL, content: bytes) -> Mapping[str, str]:
        timestamp = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
        scope = f"{timestamp[:8]}/{self._region}/{SIGNING_SERVICE}/aws4_request"
        if timestamp[:8] != self._date:
            self._date, self._signing_key = timestamp[:8], f"AWS4{self._secret_key}".encode()
            for component in scope.split("/"):
                self._signing_key = hmac.digest(self._signing_key, component.encode(), "sha256")
        headers = {"host": url.netloc.decode(), "x-amz-date": timestamp, **self._token_headers}  # in sorted order
        header_names = ";".join(headers)
        path, _, query = url.raw_path.partition(b"?")
        canonical_request = "\n".join(
            [
                method,
                quote(path),  # AWS encodes the encoded path again.
                _build_canonical_query(url) if query else "",
                "".join([f"{name}:{value}\n" for name, value in headers.items()]),
                header_names,
                sha256(content).hexdigest(),
            ]
        )
        string_to_sign = f"AWS4-HMAC-SHA256\n{timestamp}\n{scope}\n{sha256(canonical_request.encode()).hexdigest()}"
        signature = hmac.digest(self._signing_key, string_to_sign.encode(), "sha256").hex()
        del headers["host"]  # The transport sends it.
        headers["authorization"] = (
            f"AWS4-HMAC-SHA256 Credential={self._access_key_id}/{scope}, "
            f"SignedHeaders={header_names}, Signature={signature}"
        )
        return headers


def parse_access_keys(credential: str, region: str) -> AwsSigner | None:
    """Return a signer if `credential` is `ACCESS_KEY_ID:SECRET_ACCESS_KEY`, optionally with `:SESSION_TOKEN`."""
    match = ACCESS_KEYS_PATTERN.fullmatch(credential)
    return AwsSigner(region, *match.groups()) if match else None


def _build_canonical_query(url: httpx.URL) -> str:
    pairs = sorted((quote(name, safe=""), quote(value, safe="")) for name, value in url.params.multi_items())
    return "&".join(f"{name}={value}" for name, value in pairs)
