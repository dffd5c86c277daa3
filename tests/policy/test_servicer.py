"""The servicer against its proto's descriptor, with the statuses that a gRPC client would see."""

import asyncio

import grpc
import grpc_testing
import pytest

from steproute.common.v1.labels_pb2 import TASK_TYPE_CODE, Labels
from steproute.policy.v1 import policy_pb2 as pb
from steproute_services.common.errors import SteprouteError
from steproute_services.mesh.access import Caller
from steproute_services.mesh.methods import bind_methods, get_rpc_path, get_service_descriptor
from steproute_services.mesh.snapshots import SnapshotCache
from steproute_services.mesh.status import to_grpc_status
from steproute_services.policy.service import PolicyService
from tests.cases import BASE_WORKSPACE
from tests.harness.config import compile_document

SERVICE = get_service_descriptor("policy")


class BlockingServicer:
    """grpcio-testing drives blocking servicers, so each method gets an event loop for the length of its call."""

    def __init__(self, servicer, caller):
        self._methods, self._caller = bind_methods("policy", servicer), caller

    def __getattr__(self, name):
        def handle(request, context):
            try:
                return asyncio.run(
                    self._methods[get_rpc_path(SERVICE.methods_by_name[name])].handler(request, self._caller)
                )
            except SteprouteError as error:
                status = to_grpc_status(error)
                context.set_code(status.code)
                context.set_details(status.details)

        return handle


@pytest.fixture(scope="module")
def invoke():
    snapshots = SnapshotCache()
    policies = [{"name": "no-code", "when": {"task_type": "code"}, "block": True}]
    snapshots.publish(
        compile_document({"workspaces": [BASE_WORKSPACE | {"policies": policies}, BASE_WORKSPACE | {"name": "other"}]})
    )
    view = snapshots.current.get_workspace("acme")
    servicer = BlockingServicer(PolicyService(snapshots, ledger=None), Caller(view.config.keys[0], view))
    server = grpc_testing.server_from_dictionary({SERVICE: servicer}, grpc_testing.strict_real_time())

    def invoke_rpc(name, request):
        response, _, code, details = server.invoke_unary_unary(
            SERVICE.methods_by_name[name], (), request, 30
        ).termination()
        return response, code, details

    return invoke_rpc


def test_a_block_is_an_ok_response(invoke):
    request = pb.EvaluateRequest(subject=pb.Subject(workspace="acme"), labels=Labels(task_type=TASK_TYPE_CODE))

    response, code, _ = invoke("Evaluate", request)

    assert (code, response.ruling.blocked_by) == (grpc.StatusCode.OK, "no-code")


@pytest.mark.parametrize(
    ("name", "message", "expected"),
    [
        ("Evaluate", pb.EvaluateRequest(subject=pb.Subject(workspace="gone")), grpc.StatusCode.NOT_FOUND),
        ("Settle", pb.SettleRequest(call_id="call", cost_nano_usd=-1), grpc.StatusCode.INVALID_ARGUMENT),
        ("Preview", pb.PreviewRequest(workspace="other"), grpc.StatusCode.PERMISSION_DENIED),
        ("ListBudgetUsage", pb.ListBudgetUsageRequest(workspace="other"), grpc.StatusCode.PERMISSION_DENIED),
    ],
)
def test_a_rejection_has_its_canonical_code(invoke, name, message, expected):
    _, code, details = invoke(name, message)

    assert code == expected
    assert details
