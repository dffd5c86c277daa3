"""Authentication and authorization of every RPC of every service, and of every HTTP route."""

import pytest
import pytest_asyncio
from google.protobuf.message_factory import GetMessageClass

from steproute.common.v1.access_pb2 import ACCESS_CALLER, ACCESS_OPERATOR, ACCESS_WORKSPACE_ADMIN
from steproute_services.common.errors import SteprouteError
from steproute_services.mesh.channels import RemoteChannel, build_auth_metadata, close_on_exit
from steproute_services.mesh.methods import get_required_access, get_rpc_path, get_service_descriptor
from steproute_services.mesh.settings import SERVICES
from steproute_services.supervisor.data_dir import DataDir
from tests.harness import start_mesh
from tests.providers.permissive import run_permissive_provider

pytestmark = pytest.mark.asyncio(loop_scope="module")

RPCS = [(service, rpc) for service in SERVICES for rpc in get_service_descriptor(service).methods]
ROLES = {"caller": ACCESS_CALLER, "workspace_admin": ACCESS_WORKSPACE_ADMIN, "operator": ACCESS_OPERATOR}
# Listed explicitly, so that opening another RPC to callers fails a test.
CALLER_RPCS = {"Route", "RouteStream", "Decide", "ReportOutcome", "Optimize", "WhoAmI", "GetCall", "GetRun"}
ROUTES = [
    *(("POST", f"/v1/{path}") for path in ("chat/completions", "messages", "responses", "embeddings", "outcomes")),
    ("POST", "/v1/messages/count_tokens"),
    ("GET", "/v1/models"),
    ("GET", "/v1/models/only"),
    ("GET", "/metrics"),
    *(("POST", f"/rpc{get_rpc_path(rpc)}") for _, rpc in RPCS if get_required_access(rpc)),
]


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def tenants(tmp_path_factory):
    async with run_permissive_provider() as provider:
        config = provider.build_config(keys=[{"name": role, "role": role} for role in ROLES])
        config["workspaces"] += provider.build_config(name="rival")["workspaces"]
        async with start_mesh(config, tmp_path_factory.mktemp("access"), processes=True) as test_mesh:
            addresses = DataDir(test_mesh.data_dir).read_mesh_info().addresses
            test_mesh.channels = {service: RemoteChannel(service, addresses[service], "") for service in SERVICES}
            yield test_mesh
            for channel in test_mesh.channels.values():
                await channel.close()


async def get_rpc_result(channel, rpc, secret, request=None):
    request = request or GetMessageClass(rpc.input_type)()
    codec = (get_rpc_path(rpc), type(request).SerializeToString, bytes)
    try:
        if rpc.server_streaming:
            async with close_on_exit(
                channel.unary_stream(*codec)(request, metadata=build_auth_metadata(secret))
            ) as responses:
                await anext(responses, None)
        else:
            await channel.unary_unary(*codec)(request, metadata=build_auth_metadata(secret))
    except SteprouteError as error:
        return error.reason_name
    return "ANSWERED"


def list_channels(tenants, service, rpc):
    return [tenants.channels[name] for name in {service, "router" if get_required_access(rpc) else service}]


def build_workspace_request(workspace, descriptor):
    """Return a request with `workspace` in every field that selects one, or `None` if it has no such field."""
    fields = descriptor.fields_by_name
    arguments = {
        "workspace": workspace,
        "filter": {"workspace": workspace},
        "config": {"workspaces": [{"name": workspace}]},
    }
    if not (arguments := {name: value for name, value in arguments.items() if name in fields}):
        return None
    if "entry" in descriptor.oneofs_by_name:
        arguments["policy"] = {"name": "p"} if fields["policy"].message_type else "p"
    return GetMessageClass(descriptor)(**arguments)


async def test_every_rpc_requires_a_key(tenants):
    for service, rpc in RPCS:
        for channel in list_channels(tenants, service, rpc):
            assert {await get_rpc_result(channel, rpc, secret) for secret in ("", "sr-unknown")} == {"INVALID_KEY"}, (
                rpc.name
            )


async def test_every_rpc_requires_its_declared_role(tenants):
    assert {rpc.name for _, rpc in RPCS if get_required_access(rpc) == ACCESS_CALLER} == CALLER_RPCS
    for service, rpc in RPCS:
        for channel in list_channels(tenants, service, rpc):
            for name, role in ROLES.items():
                is_forbidden = await get_rpc_result(channel, rpc, tenants.keys[name]) == "FORBIDDEN"
                assert is_forbidden == (not 0 < get_required_access(rpc) <= role), (rpc.name, name)


async def test_no_rpc_crosses_workspaces(tenants):
    for service, rpc in RPCS:
        if 0 < get_required_access(rpc) < ACCESS_OPERATOR:
            if (request := build_workspace_request("rival", rpc.input_type)) is None:
                assert service == "router" or rpc.name == "WhoAmI", f"{rpc.name} does not say whose data it reads"
                continue
            result = await get_rpc_result(tenants.channels["router"], rpc, tenants.keys["workspace_admin"], request)
            assert result == "FORBIDDEN", rpc.name


async def test_call_and_run_of_another_workspace_are_not_found(tenants):
    routing = (await tenants.post_chat("Hello", key=tenants.keys["rival/test"])).json()["routing"]
    analytics = get_service_descriptor("analytics").methods_by_name
    for rpc, field in ((analytics["GetCall"], "call_id"), (analytics["GetRun"], "run_id")):
        request = GetMessageClass(rpc.input_type)(**{field: routing[field]})
        keys = tenants.keys["rival/test"], tenants.keys["workspace_admin"]
        assert [await get_rpc_result(tenants.channels["router"], rpc, key, request) for key in keys] == [
            "ANSWERED",
            "NOT_FOUND",
        ]


async def test_every_http_route_requires_a_key_and_its_role(tenants):
    async def get_status(method, path, key):
        return (await tenants.http.request(method, path, json={}, headers={"authorization": key})).status_code

    for method, path in ROUTES:
        assert {await get_status(method, path, key) for key in ("", "Bearer sr-unknown")} == {401}, path
        open_to_callers = path.startswith("/v1/") or path.rpartition("/")[2] in CALLER_RPCS
        assert (await get_status(method, path, f"Bearer {tenants.keys['caller']}") != 403) == open_to_callers, path
    for _, rpc in RPCS:
        if not get_required_access(rpc):
            assert await get_status("POST", f"/rpc{get_rpc_path(rpc)}", f"Bearer {tenants.keys['operator']}") == 404, (
                rpc.name
            )
