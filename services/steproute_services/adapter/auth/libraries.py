"""Each cloud's own credential library. They are optional and slow to import, and all of their calls block."""

import math
from collections.abc import Callable
from datetime import UTC
from typing import NamedTuple, cast

from steproute.admin.v1 import config_pb2 as pb
from steproute_services.adapter.auth.credentials import AwsSigner, BearerToken, Credential

AZURE_SCOPE = "https://cognitiveservices.azure.com/.default"
GOOGLE_SCOPE = "https://www.googleapis.com/auth/cloud-platform"

type CredentialSource = Callable[[], Credential]
"""Returns the library's cached credential, which it renews some minutes before the expiry."""


class CredentialLibrary(NamedTuple):
    extra: str
    open_source: Callable[[str, str], CredentialSource]
    """From a provider's `region` and `token_scope`."""
    remedy: str


def _open_azure_source(region: str, scope: str) -> CredentialSource:
    from azure.identity import DefaultAzureCredential

    chain = DefaultAzureCredential()
    return lambda: BearerToken(*chain.get_token(scope or AZURE_SCOPE))


def _open_aws_source(region: str, scope: str) -> CredentialSource:
    from botocore.exceptions import NoCredentialsError
    from botocore.session import Session

    session = Session()
    session.set_config_variable("region", region)  # for the STS endpoint, if a role is assumed
    if (credentials := session.get_credentials()) is None:
        raise NoCredentialsError

    def get_signer() -> Credential:
        keys = credentials.get_frozen_credentials()
        return AwsSigner(region, keys.access_key, keys.secret_key, keys.token)

    return get_signer


def _open_google_source(region: str, scope: str) -> CredentialSource:
    import google.auth
    from google.auth.transport.requests import Request

    transport = Request()
    credentials, _ = google.auth.default(scopes=[scope or GOOGLE_SCOPE], request=transport)

    def get_token() -> Credential:
        if not credentials.valid:
            credentials.refresh(transport)  # type: ignore[no-untyped-call]
        expiry_time = credentials.expiry.replace(tzinfo=UTC).timestamp() if credentials.expiry else math.inf
        project = credentials.quota_project_id
        headers = {"x-goog-user-project": project} if project else None
        return BearerToken(cast(str, credentials.token), expiry_time, headers)

    return get_token


LIBRARIES = {
    pb.PROVIDER_KIND_AZURE: CredentialLibrary("azure", _open_azure_source, "assign a managed identity or run az login"),
    pb.PROVIDER_KIND_BEDROCK: CredentialLibrary("bedrock", _open_aws_source, "attach an IAM role or run aws sso login"),
    pb.PROVIDER_KIND_VERTEX: CredentialLibrary(
        "vertex", _open_google_source, "attach a service account or run gcloud auth application-default login"
    ),
}
