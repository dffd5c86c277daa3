import pytest

from steproute.admin.v1 import config_pb2 as pb
from steproute_services.providers.kinds import PROVIDER_SPECS


def test_every_provider_kind_has_a_spec():
    assert set(PROVIDER_SPECS) == set(pb.ProviderKind.values()) - {pb.PROVIDER_KIND_UNSPECIFIED}


@pytest.mark.parametrize(
    ("kind", "expected_headers"),
    [
        (pb.PROVIDER_KIND_OPENAI, {"authorization": "Bearer sk-1"}),
        (pb.PROVIDER_KIND_OPENAI_COMPATIBLE, {"authorization": "Bearer sk-1"}),
        (pb.PROVIDER_KIND_ANTHROPIC, {"x-api-key": "sk-1"}),
        (pb.PROVIDER_KIND_GEMINI, {"x-goog-api-key": "sk-1"}),
    ],
)
def test_a_credential_adds_only_the_auth_header_of_its_kind(kind, expected_headers):
    spec = PROVIDER_SPECS[kind]
    assert dict(spec.build_headers("sk-1").items() - spec.build_headers("").items()) == expected_headers
