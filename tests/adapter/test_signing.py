import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from steproute.adapter.v1.adapter_pb2 import ListCatalogueRequest
from steproute_services.adapter.auth.credentials import parse_access_keys
from steproute_services.providers import bedrock
from tests.harness.adapter import CLOUD_MODELS, get_text
from tests.providers import Completion, ErrorResponse
from tests.providers.bedrock import compute_authorization

ACCESS_KEYS = "AKIAFAKEFAKEFAKEFAKE:fake/secret+key/0123456789"
SESSION_KEYS = f"{ACCESS_KEYS}:fake-session-token+/=="
PROFILE_ARN = "arn:aws:bedrock:us-east-1:123456789012:application-inference-profile/abcdef123456"


@given(
    access_keys=st.sampled_from([ACCESS_KEYS, SESSION_KEYS]),
    host=st.sampled_from(["bedrock-runtime.eu-west-1.amazonaws.com", "gateway.example.com:8443", "example.com:443"]),
    model=st.from_regex(bedrock.SPEC.upstream_id_pattern, fullmatch=True),
    query=st.dictionaries(st.sampled_from(["nextToken", "maxResults"]), st.text("aZ09+/=~_.-", min_size=1)),
    content=st.binary(),
)
def test_signatures_equal_those_of_botocore(access_keys, host, model, query, content):
    url = httpx.URL(f"https://{host}{bedrock.SPEC.build_path(0, model, False)}", params=query)
    headers = dict(parse_access_keys(access_keys, "eu-west-1").build_headers("POST", url, content))
    authorization = headers.pop("authorization")
    assert authorization == compute_authorization(access_keys, "eu-west-1", "POST", str(url), headers, content)


@pytest.mark.parametrize("model", [*CLOUD_MODELS["bedrock"], PROFILE_ARN])
async def test_access_keys_sign_each_request(adapter, model):
    server = await adapter.serve_provider("bedrock", model, key=SESSION_KEYS)
    server.key = SESSION_KEYS
    assert get_text(await adapter.dispatch("Hi", server, streamed=True)) == Completion().text
    server.key = SESSION_KEYS.replace("secret", "other")
    assert "the credential was rejected" in (await adapter.dispatch("Hi", server)).result.failure.message


async def test_catalogue_pages_are_signed(adapter):
    server = await adapter.serve_provider("bedrock", key=ACCESS_KEYS)
    server.key, server.catalogue = ACCESS_KEYS, CLOUD_MODELS["bedrock"]
    listing = await adapter.node.peers.adapter.ListCatalogue(ListCatalogueRequest(provider=server.provider))
    assert [model.upstream_id for model in listing.models] == server.catalogue


async def test_an_error_never_quotes_the_session_token(adapter):
    server = await adapter.serve_provider("bedrock", key=SESSION_KEYS)
    server.key = SESSION_KEYS
    server.enqueue(ErrorResponse(400, "Canonical string: x-amz-security-token:fake-session-token+/=="))
    assert (await adapter.dispatch("Hi", server)).result.failure.message.endswith("Canonical string: [credential].")
