"""Provider text that may quote the prompt is identified by structure, whatever an error's wording."""

import orjson
import pytest
from hypothesis import given
from hypothesis import strategies as st

from steproute.admin.v1.config_pb2 import PROVIDER_KIND_OPENAI, Model, Provider
from steproute.common.v1.errors_pb2 import Failure
from steproute.common.v1.routing_pb2 import Attempt
from steproute_services.adapter.auth.identity import IdentityRegistry
from steproute_services.adapter.breakers import CircuitBreaker
from steproute_services.adapter.connection import ProviderConnection
from steproute_services.adapter.endpoints import Endpoint
from steproute_services.adapter.provider_call import build_malformed_error
from steproute_services.adapter.retry_policy import build_attempt_failure, build_chain_failure
from steproute_services.common.errors import SteprouteError
from steproute_services.common.redaction import strip_provider_detail
from steproute_services.wire.egress.errors import ErrorCause, ProviderError, parse_error_response

SECRET = "PIN-7341"
PROVIDER = Provider(kind=PROVIDER_KIND_OPENAI, base_url="http://provider.invalid")
ENDPOINT = Endpoint(
    Model(upstream_id="model"), ProviderConnection(PROVIDER, "", IdentityRegistry()), CircuitBreaker(), CircuitBreaker()
)


def build_failure(*errors):
    attempts = [
        Attempt(model=f"m{index}", failure=build_attempt_failure(ENDPOINT, error)) for index, error in enumerate(errors)
    ]
    return SteprouteError.from_failure(build_chain_failure(attempts, errors[-1].cause)).failure


@pytest.mark.parametrize(
    ("status", "expected_suffix"), [(400, "400"), (422, "422"), (500, "500"), (503, f"503: Bad {SECRET}.")]
)
def test_the_status_decides_whether_the_providers_text_is_stripped(status, expected_suffix):
    failure = build_failure(parse_error_response(status, {}, orjson.dumps({"error": {"message": f"Bad {SECRET}"}})))
    assert SECRET in failure.message
    strip_provider_detail(failure)
    assert failure.message.endswith(expected_suffix)


def test_a_parse_error_that_quotes_the_response_is_stripped():
    failure = build_failure(build_malformed_error(KeyError(SECRET)))
    assert SECRET in failure.message
    strip_provider_detail(failure)
    assert SECRET not in failure.message


@given(st.lists(st.tuples(st.text("ab .;:\n"), st.booleans()), min_size=1, max_size=4))
def test_detail_is_stripped_under_any_summary_wording(error_specs):
    errors = [
        ProviderError(ErrorCause.UNAVAILABLE, summary, provider_detail=f": {SECRET}.." if has_detail else "")
        for summary, has_detail in error_specs
    ]
    failure = build_failure(*errors)
    strip_provider_detail(failure)
    assert failure.message.startswith("m0: ")
    assert "PIN" not in failure.message


def test_a_message_that_does_not_end_with_its_detail_is_dropped():
    failure = Failure(message=f"failed: {SECRET} (edited)", provider_detail=f": {SECRET}")
    strip_provider_detail(failure)
    assert failure.message == ""
