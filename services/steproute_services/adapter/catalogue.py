"""Fetching the list of models that a provider serves."""

import asyncio

import httpx
import orjson

from steproute.adapter.v1.adapter_pb2 import ListedModel
from steproute.admin.v1.config_pb2 import Provider
from steproute.common.v1.errors_pb2 import ERROR_REASON_PROVIDER_FAILED
from steproute_services.adapter.connection import ProviderConnection
from steproute_services.adapter.provider_call import JSON_SHAPE_ERRORS, ProviderCall, build_malformed_error
from steproute_services.common.errors import SteprouteError
from steproute_services.wire.egress.errors import ErrorCause, ProviderError

MAX_MODELS = 5_000
MAX_PAGES = 100
TIMEOUT_SECONDS = 20


async def fetch_model_list(
    transport: httpx.AsyncBaseTransport, provider: Provider, connection: ProviderConnection
) -> list[ListedModel]:
    """Return up to `MAX_MODELS` models from the provider's catalogue, or raise PROVIDER_FAILED with the cause."""
    cloud = connection.spec.cloud
    urls = cloud.list_catalogue_urls(provider) if cloud else [f"{provider.base_url}/models"]
    try:
        if connection.credential_error:
            raise ProviderError(ErrorCause.BAD_CREDENTIAL, connection.credential_error)
        async with asyncio.timeout(TIMEOUT_SECONDS):
            return [model for url in urls for model in await _fetch_pages(transport, connection, url)][:MAX_MODELS]
    except TimeoutError:
        cause = f"no response within {TIMEOUT_SECONDS} s"
    except ProviderError as error:
        cause = connection.redact_message(str(error)).rstrip(".")
    raise SteprouteError(ERROR_REASON_PROVIDER_FAILED, f"The models of {connection.name} could not be listed: {cause}.")


async def _fetch_pages(
    transport: httpx.AsyncBaseTransport, connection: ProviderConnection, url: str
) -> list[ListedModel]:
    first_query = dict(connection.spec.model_list_query)
    models: dict[str, ListedModel] = {}
    query = first_query
    for _ in range(MAX_PAGES):
        call = ProviderCall(transport, connection)
        try:
            await call.send_request("GET", httpx.URL(url, params=query), connection.headers)
            page = connection.spec.parse_model_page(orjson.loads(await call.read_body()))
        except JSON_SHAPE_ERRORS as error:
            raise build_malformed_error(error) from None
        finally:
            await call.close()
        models |= {model.upstream_id: model for model in page.models}
        if not page.next_query or len(models) >= MAX_MODELS:
            break
        query = first_query | page.next_query
    return list(models.values())
