"""Slow readers, many streams, overload and a full disk."""

import asyncio
import gc
import json
import subprocess
from contextlib import AsyncExitStack, suppress
from pathlib import Path

import grpc
import httpx
import pytest
import yaml

from steproute.common.v1.conversation_pb2 import Prompt
from steproute.router.v1.router_pb2 import RouteRequest, RouteResponse, RouteStreamRequest
from steproute.router.v1.router_pb2_grpc import RouterServiceStub
from steproute_services.common.errors import SteprouteError
from steproute_services.mesh import request_reader, server
from steproute_services.mesh.channels import build_auth_metadata, close_on_exit
from steproute_services.router import pipeline
from tests.harness import require_dependency, run_steproute, start_mesh, wait_until
from tests.harness.meshes import STEPROUTE_COMMAND
from tests.system.launcher import launch_steproute

ROUTE = "/steproute.router.v1.RouterService/Route"


def build_prompt_fields(text):
    return {"prompt": {"messages": [{"role": "ROLE_USER", "text": text}]}}


async def count_calls_by_status(test_mesh):
    rows = await test_mesh.run_sql("SELECT status, count() AS calls FROM calls GROUP BY status")
    return {row["status"]: int(row["calls"]) for row in rows}


async def test_calls_over_the_open_call_limit_are_rejected_and_open_ones_complete(provider, tmp_path, monkeypatch):
    monkeypatch.setattr(pipeline, "MAX_OPEN_CALLS", 300)
    async with start_mesh(provider.build_config(), tmp_path) as test_mesh, AsyncExitStack() as stack:
        router = test_mesh.create_stub(RouterServiceStub)
        provider.resume_streams.clear()
        request = RouteStreamRequest(**build_prompt_fields("Hello"))
        streams = [await stack.enter_async_context(close_on_exit(router.RouteStream(request))) for _ in range(300)]
        await asyncio.gather(*map(anext, streams))

        rejection = await test_mesh.post_chat("One more")
        assert (rejection.status_code, rejection.json()["error"]["code"]) == (503, "overloaded")
        provider.resume_streams.set()
        for stream in streams:
            assert [item async for item in stream][-1].finish_reason
        assert (await test_mesh.post_chat("One more")).status_code == 200
        assert await count_calls_by_status(test_mesh) == {"answered": 301}


async def test_stalled_grpc_reader_is_cancelled_and_blocks_no_other_call(provider, tmp_path, monkeypatch):
    monkeypatch.setattr(server, "STALL_TIMEOUT_SECONDS", 2)
    async with (
        start_mesh(provider.build_config(), tmp_path) as test_mesh,
        grpc.aio.insecure_channel(test_mesh.grpc_address) as channel,
    ):
        stalled = RouterServiceStub(channel).RouteStream(
            RouteStreamRequest(**build_prompt_fields("flood")), metadata=build_auth_metadata(test_mesh.key)
        )
        await stalled.read()

        assert (await test_mesh.post_chat("Meanwhile")).status_code == 200
        await wait_until(lambda: provider.open_streams == 0)
        assert await count_calls_by_status(test_mesh) == {"answered": 1, "abandoned": 1}


async def test_grpc_request_is_rejected_only_above_the_size_limit(provider, tmp_path):
    async with start_mesh(provider.build_config(), tmp_path, processes=True) as test_mesh:
        router = test_mesh.create_stub(RouterServiceStub)

        assert (await router.Route(RouteRequest(**build_prompt_fields("x" * 31 * 2**20)))).text == "One two"
        for megabytes in (32, 34):
            with pytest.raises(SteprouteError) as rejection:
                await router.Route(RouteRequest(**build_prompt_fields("x" * megabytes * 2**20)))
            assert rejection.value.reason_name == "REQUEST_TOO_LARGE"


@pytest.fixture
def small_disk_prefix(tmp_path):
    """A command prefix that runs it in a mount namespace where `data` is a 100 MB file system."""
    (tmp_path / "data").mkdir()
    mount = f'mount -t tmpfs -o size=100m none {tmp_path / "data"} && exec "$@"'
    prefix = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, "-"]
    with suppress(FileNotFoundError):
        if subprocess.run([*prefix, "true"], capture_output=True).returncode == 0:
            return prefix
    return require_dependency(False, "a mount namespace")


async def test_full_disk_rejects_calls_and_corrupts_nothing(provider, tmp_path, small_disk_prefix):
    config = provider.build_config(keys=[{"name": "app", "secret_env": "APP_KEY", "role": "operator"}])
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(config))
    delivered = set()

    async def post_chat():
        response = await http.post(
            "/v1/chat/completions", json={"model": "auto", "messages": [{"role": "user", "content": "Hi"}]}
        )
        if response.is_success:
            delivered.add(response.json()["id"])
        return response

    async def get_response_if_status(status):
        return response if (response := await post_chat()).status_code == status else None

    async def is_every_call_recorded():
        query = ("sql", "SELECT call_id FROM calls WHERE status = 'answered'", "--json")
        result = await run_steproute(*query, "--address", test_mesh.grpc_address, "--key", "sr-app")
        return delivered <= {json.loads(line)["call_id"] for line in result.stdout.splitlines()}

    command = [*small_disk_prefix, *STEPROUTE_COMMAND]
    async with (
        launch_steproute(tmp_path, "--config", "config.yaml", env={"APP_KEY": "sr-app"}, command=command) as test_mesh,
        httpx.AsyncClient(base_url=test_mesh.http_url, headers={"x-api-key": "sr-app"}) as http,
    ):
        await wait_until(lambda: get_response_if_status(200))
        filler = Path(f"/proc/{test_mesh.process.pid}/root{tmp_path}/data/filler")
        with pytest.raises(OSError, match="No space"):
            await asyncio.to_thread(filler.write_bytes, bytes(100 * 2**20))

        assert "disk" in (await wait_until(lambda: get_response_if_status(503))).json()["error"]["message"]
        assert (await http.get("/readyz")).status_code == 503
        await asyncio.sleep(3)  # analytics tries to write, too
        await asyncio.to_thread(filler.unlink)
        await wait_until(lambda: get_response_if_status(200))
        await wait_until(is_every_call_recorded)


async def test_grpc_request_with_too_many_fields_is_rejected_before_parsing(provider, tmp_path):
    async with start_mesh(provider.build_config(), tmp_path) as test_mesh:
        router = test_mesh.create_stub(RouterServiceStub)
        oversized_request = RouteRequest(
            prompt=Prompt.FromString(Prompt(messages=[{}]).SerializeToString() * 1_100_000)
        )

        with pytest.raises(SteprouteError, match="at most 1,000,000 fields"):
            await router.Route(oversized_request)


async def test_grpc_key_is_checked_before_the_request_is_read(provider, tmp_path):
    async with (
        start_mesh(provider.build_config(), tmp_path) as test_mesh,
        grpc.aio.insecure_channel(test_mesh.grpc_address) as channel,
    ):
        call_without_request = channel.stream_unary(ROUTE)(metadata=build_auth_metadata("sr-wrong"))

        assert await call_without_request.code() == grpc.StatusCode.UNAUTHENTICATED


async def test_slow_uploads_succeed_and_block_no_other_connection(provider, tmp_path):
    async with (
        start_mesh(provider.build_config(), tmp_path) as test_mesh,
        grpc.aio.insecure_channel(test_mesh.grpc_address) as channel,
    ):
        route = channel.stream_unary(ROUTE, RouteRequest.SerializeToString, RouteResponse.FromString)
        slow = [
            route(metadata=build_auth_metadata(test_mesh.key)) for _ in range(5 * request_reader.MAX_CONCURRENT_READS)
        ]
        request = RouteRequest(**build_prompt_fields("Hello"))
        await asyncio.sleep(1)

        assert (await test_mesh.create_stub(RouterServiceStub).Route(request, timeout=30)).text == "One two"
        for call in slow:
            await call.write(request)
            await call.done_writing()
        assert {(await call).text for call in slow} == {"One two"}


async def test_grpc_call_without_a_request_times_out(provider, tmp_path, monkeypatch):
    monkeypatch.setattr(request_reader, "STALL_TIMEOUT_SECONDS", 0.2)
    async with (
        start_mesh(provider.build_config(), tmp_path) as test_mesh,
        grpc.aio.insecure_channel(test_mesh.grpc_address) as channel,
    ):
        call_without_request = channel.stream_unary(ROUTE)(metadata=build_auth_metadata(test_mesh.key))

        assert await call_without_request.details() == "The request did not arrive within 0.2 s."


async def test_rejected_grpc_request_is_freed_without_the_garbage_collector(provider, tmp_path):
    async with (
        start_mesh(provider.build_config(), tmp_path) as test_mesh,
        grpc.aio.insecure_channel(test_mesh.grpc_address) as channel,
    ):
        payload = RouteRequest(model="misspelt", **build_prompt_fields("Hello")).SerializeToString()

        def is_misspelt(item):
            return type(item) is RouteRequest and item.model == "misspelt"

        gc.disable()
        try:
            rejection = channel.unary_unary(ROUTE)(payload, metadata=build_auth_metadata(test_mesh.key))
            assert await rejection.code() == grpc.StatusCode.NOT_FOUND
            await wait_until(lambda: not [item for item in gc.get_objects() if is_misspelt(item)], timeout=10)
        finally:
            gc.enable()
