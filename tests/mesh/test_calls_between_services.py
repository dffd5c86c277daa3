"""Real servers and channels, with a fake classifier whose behaviour each request selects."""

import asyncio
from collections import Counter
from contextlib import AsyncExitStack

import pytest
import trustme

from steproute.classifier.v1.classifier_pb2 import ClassifyRequest, ClassifyResponse
from steproute.classifier.v1.classifier_pb2_grpc import ClassifierServiceStub
from steproute.common.v1.errors_pb2 import ERROR_REASON_BLOCKED
from steproute_services.common.errors import SteprouteError
from steproute_services.mesh.batching import MAX_BATCHED_BYTES
from steproute_services.mesh.channels import RemoteChannel
from steproute_services.mesh.methods import bind_methods
from steproute_services.mesh.node import Node
from steproute_services.mesh.server import GrpcServer
from steproute_services.mesh.settings import Settings
from steproute_services.mesh.tls import PLAIN_TEXT, TlsConfig
from steproute_services.supervisor.ports import reserve_port
from tests.harness import wait_until

TOKEN = "the-service-token"
for_batched_and_unbatched = pytest.mark.parametrize(
    "padding", ["", "x" * MAX_BATCHED_BYTES], ids=["batched", "unbatched"]
)


class FakeClassifier:
    def __init__(self):
        self.call_counts = Counter()
        self.release = asyncio.Event()

    async def Classify(self, request, caller):
        self.call_counts[request.model] += 1
        if request.model == "reject":
            raise SteprouteError(ERROR_REASON_BLOCKED, "No.", retry_after_ms=7, call_id="call_1")
        if request.model == "crash":
            raise KeyError("a secret")
        if request.model == "wait":
            try:
                await self.release.wait()
            except asyncio.CancelledError:
                self.call_counts["cancelled"] += 1
                raise
        return ClassifyResponse(labels={"complexity": request.time_left_ms})


class Network:
    def __init__(self, directory):
        self.directory = directory
        self.stack = AsyncExitStack()

    async def serve(self, port=0, tls=PLAIN_TEXT):
        node = Node(Settings(self.directory, TOKEN, grpc_port=port or reserve_port(self.stack), tls=tls))
        replica = FakeClassifier()
        node.methods.update(bind_methods("classifier", replica))
        replica.server, replica.port = GrpcServer(node, public=False), node.settings.grpc_port
        await replica.server.start()
        self.stack.push_async_callback(replica.server.stop, 0)
        return replica

    def connect(self, *replicas, token=TOKEN, tls=PLAIN_TEXT):
        channel = RemoteChannel("classifier", ",".join(f"127.0.0.1:{replica.port}" for replica in replicas), token, tls)
        self.stack.push_async_callback(channel.close)
        stub = ClassifierServiceStub(channel)

        async def call_classifier(command="", complexity=0, padding="", timeout=None):
            request = ClassifyRequest(model=command, time_left_ms=complexity, workspace=padding)
            try:
                return (await stub.Classify(request, timeout=timeout)).labels.complexity
            except SteprouteError as error:
                return error

        return call_classifier


@pytest.fixture
async def network(tmp_path):
    network = Network(tmp_path)
    async with network.stack:
        yield network


async def test_concurrent_calls_get_their_own_responses_while_one_is_blocked(network):
    replica = await network.serve()
    call = network.connect(replica)
    blocked_call = asyncio.create_task(call("wait", 9))

    assert await asyncio.gather(*(call("", number) for number in range(500))) == list(range(500))
    assert not blocked_call.done()
    replica.release.set()
    assert await blocked_call == 9


@for_batched_and_unbatched
async def test_error_fields_propagate_and_unexpected_exception_text_does_not(network, padding):
    call = network.connect(await network.serve())

    blocked_error, crash = await call("reject", padding=padding), await call("crash", padding=padding)

    assert (blocked_error.reason_name, str(blocked_error), blocked_error.failure.retry_after_ms) == (
        "BLOCKED",
        "No.",
        7,
    )
    assert blocked_error.failure.call_id == "call_1"
    assert crash.reason_name == "INTERNAL"
    assert "secret" not in str(crash)


@for_batched_and_unbatched
async def test_timeout_cancels_the_handler(network, padding):
    replica = await network.serve()
    call = network.connect(replica)
    await call()

    assert (await call("wait", padding=padding, timeout=1)).reason_name == "DEADLINE_EXCEEDED"
    await wait_until(lambda: replica.call_counts["cancelled"] == 1)


@for_batched_and_unbatched
async def test_wrong_service_token_is_rejected(network, padding):
    replica = await network.serve()

    async def is_rejected():
        # A write that races with the rejection can fail first, as a lost connection.
        return (await network.connect(replica, token="another")(padding=padding)).reason_name == "INVALID_KEY"

    await wait_until(is_rejected)
    assert not replica.call_counts


async def test_call_pending_on_a_stopped_server_is_not_retried(network):
    first = await network.serve()
    call = network.connect(first)
    pending_calls = asyncio.create_task(call("wait"))
    await wait_until(lambda: first.call_counts)
    await first.server.stop(0)
    assert (await pending_calls).status_mapping.retryable

    second = await network.serve(first.port)

    async def is_serving():
        return await call("", 1) == 1

    await wait_until(is_serving)
    assert "wait" not in second.call_counts


async def test_calls_are_balanced_over_replicas_and_avoid_a_draining_one(network):
    draining_replica, serving_replica = await network.serve(), await network.serve()
    call = network.connect(draining_replica, serving_replica)

    async def is_every_replica_serving():
        await call("spread")
        return draining_replica.call_counts and serving_replica.call_counts

    await wait_until(is_every_replica_serving)
    pending_calls = [asyncio.create_task(call("wait", 5)) for _ in range(4)]
    await wait_until(lambda: draining_replica.call_counts["wait"] + serving_replica.call_counts["wait"] == 4)
    stopping = asyncio.create_task(draining_replica.server.stop(20))
    await asyncio.sleep(0.3)

    assert [await call("after", 1) for _ in range(10)] == [1] * 10
    assert serving_replica.call_counts["after"] == 10
    draining_replica.release.set()
    serving_replica.release.set()
    assert await asyncio.gather(*pending_calls) == [5] * 4
    await stopping


async def test_mutual_tls_accepts_only_certificates_of_the_trusted_ca(network, tmp_path):
    trusted_ca, other_ca = trustme.CA(), trustme.CA()

    def create_tls_config(name, signer, trusted):
        issued, paths = signer.issue_cert("steproute"), [tmp_path / f"{name}.{kind}" for kind in ("crt", "key", "ca")]
        for pem, path in zip((issued.cert_chain_pems[0], issued.private_key_pem, trusted.cert_pem), paths, strict=True):
            pem.write_to_path(path)
        return TlsConfig(*paths, name="steproute", mutual=True)

    member = create_tls_config("member", trusted_ca, trusted_ca)
    replica = await network.serve(tls=member)
    untrusted_configs = [
        create_tls_config("a", other_ca, trusted_ca),
        create_tls_config("b", trusted_ca, other_ca),
        TlsConfig(ca=member.ca, name="steproute"),
    ]

    assert await network.connect(replica, tls=member)("member", 3) == 3
    for tls in (*untrusted_configs, PLAIN_TEXT):
        assert (await network.connect(replica, tls=tls)("stranger")).reason_name == "UNAVAILABLE"
    assert replica.call_counts == {"member": 1}
