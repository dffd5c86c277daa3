"""Who may use the machine's cloud identity, and who may set or read a provider's headers."""

import pytest

from steproute.admin.v1 import admin_pb2 as pb
from steproute.admin.v1.admin_pb2_grpc import AdminServiceStub
from steproute_services.common.errors import SteprouteError
from tests.harness import start_mesh
from tests.harness.admin import CONFIG

BEDROCK = {"kind": "bedrock", "region": "us-east-1"}


@pytest.fixture
async def stubs(tmp_path):
    """The stubs of an operator and of a workspace admin. No test calls a model."""
    async with start_mesh(CONFIG, tmp_path) as running:
        yield [running.create_stub(AdminServiceStub, running.keys[name]) for name in ("root", "lead")]


async def connect_provider(stub, name, api_key="", **settings):
    return await stub.ConnectProvider(pb.ConnectProviderRequest(provider={"name": name, **settings}, api_key=api_key))


async def test_only_an_operator_grants_the_machines_identity(stubs):
    operator, admin = stubs
    await connect_provider(operator, "granted", kind="vertex", project="acme-prod", region="global")
    await connect_provider(admin, "keyed", "own-key", **BEDROCK)
    await connect_provider(admin, "plain", "own-key", kind="openai")
    for name, api_key, settings in [
        ("new", "", BEDROCK),
        ("new", " ", BEDROCK),
        ("new", "own-key", BEDROCK | {"cloud_identity": True}),
        ("keyed", "", {"cloud_identity": True}),
        ("plain", "", BEDROCK),
        ("granted", "", {"project": "another-project"}),
        ("granted", "", {"token_scope": "https://example.com/other"}),
    ]:
        with pytest.raises(SteprouteError) as raised:
            await connect_provider(admin, name, api_key, **settings)
        assert raised.value.reason_name == "FORBIDDEN", settings

    # Another kind deletes the stored key.
    await connect_provider(admin, "keyed", kind="vertex", project="acme-prod", region="global")
    workspace = await admin.GetWorkspace(pb.GetWorkspaceRequest())
    assert workspace.stored_credentials == ["plain"]
    assert [provider.name for provider in workspace.effective.providers if provider.cloud_identity] == ["granted"]


async def test_only_an_operator_sets_or_reads_headers(stubs):
    operator, admin = stubs
    await connect_provider(operator, "gateway", kind="openai", headers={"x-token": "s3cret"})
    for name, settings in [
        ("new", {"kind": "openai", "headers_env": {"x-token": "HOME"}}),
        ("new", {"kind": "openai", "headers": {"x-token": "value"}}),
        ("gateway", {"kind": "anthropic"}),
    ]:
        with pytest.raises(SteprouteError) as raised:
            await connect_provider(admin, name, **settings)
        assert raised.value.reason_name == "FORBIDDEN", settings

    responses = [
        await connect_provider(admin, "gateway", "own-key"),
        await admin.GetWorkspace(pb.GetWorkspaceRequest()),
    ]
    assert "s3cret" in str(await operator.GetConfiguration(pb.GetConfigurationRequest()))
    responses.append(await admin.DisconnectProvider(pb.DisconnectProviderRequest(name="gateway")))
    assert "s3cret" not in "".join(map(str, responses))


async def test_only_an_operator_grants_a_hosts_variable_or_local_address(stubs):
    operator, admin = stubs
    await connect_provider(operator, "granted", kind="groq")
    await connect_provider(admin, "keyed", "own-key", kind="groq")
    for name, api_key, settings in [
        ("new", "", {"kind": "groq"}),
        ("new", "own-key", {"kind": "ollama"}),
        ("keyed", "", {"cloud_identity": True}),
        ("granted", "", {"kind": "mistral"}),
    ]:
        with pytest.raises(SteprouteError) as raised:
            await connect_provider(admin, name, api_key, **settings)
        assert raised.value.reason_name == "FORBIDDEN", settings
