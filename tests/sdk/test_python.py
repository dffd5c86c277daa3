"""What only the Python client does: the official clients' calls, and outcomes in the background."""

import asyncio
import os
import pickle
import socket
import sys

import anthropic
import httpx2
import openai
import pytest
import pytest_asyncio

import steproute_client as steproute
from steproute_client import messages, reporter
from tests.harness import start_mesh, wait_until
from tests.providers import Completion, run_provider
from tests.sdk import consumers, workspace

pytestmark = pytest.mark.asyncio(loop_scope="module")
MESSAGES = [{"role": "user", "content": "Say hello."}]


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def gateway(tmp_path_factory):
    async with (
        run_provider("openai-compatible") as server,
        start_mesh(workspace.build_config(server, ()), tmp_path_factory.mktemp("mesh")) as started,
    ):
        yield started


@pytest.fixture
def unreachable_address():
    """An address that refuses connections: its port is bound, so that no other process uses it, but not listening."""
    with socket.socket() as bound_socket:
        bound_socket.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{bound_socket.getsockname()[1]}"


async def wait_for_rows(gateway, query, expected_count):
    async def check_rows():
        rows = await gateway.run_sql(query)
        assert len(rows) == expected_count
        return [tuple(row.values()) for row in rows]

    return await wait_until(check_rows)


async def run_python(gateway, source):
    variables = {
        "STEPROUTE_ADDRESS": gateway.grpc_address,
        "STEPROUTE_KEY": gateway.key,
        "PYTHONPATH": str(consumers.ROOT / "sdk/python"),
    }
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-c", source, env=os.environ | variables, stdout=pipe, stderr=pipe
    )
    stdout, stderr = await process.communicate()
    assert process.returncode == 0, stderr.decode()
    return stdout.decode()


async def test_scopes_annotate_calls_of_instrumented_clients(gateway):
    url, key = gateway.http_url, gateway.key
    sync_openai = steproute.instrument(steproute.instrument(openai.OpenAI(base_url=f"{url}/v1", api_key=key)))
    sync_anthropic = steproute.instrument(anthropic.Anthropic(base_url=url, api_key=key))
    async_openai = steproute.instrument(openai.AsyncOpenAI(base_url=f"{url}/v1", api_key=key))
    async_anthropic = steproute.instrument(anthropic.AsyncAnthropic(base_url=url, api_key=key))

    @steproute.step("a")
    def call_client_copy():
        sync_openai.with_options(timeout=30).chat.completions.create(model="auto", messages=MESSAGES)

    @steproute.step("b")
    def call_with_user_header():
        sync_anthropic.messages.create(
            model="auto", max_tokens=50, messages=MESSAGES, extra_headers={"X-Steproute-User": "own"}
        )

    @steproute.step("c ✓")
    async def call_responses_api():
        await async_openai.responses.create(model="auto", input="Say hello.")

    @steproute.step("d", kind="summariser")
    async def stream_message():
        async with async_anthropic.messages.stream(model="auto", max_tokens=50, messages=MESSAGES) as stream:
            await stream.until_done()

    with sync_openai, sync_anthropic, steproute.run("official", agent="bot", user="José"), steproute.step("top"):
        async with async_openai, async_anthropic:
            await asyncio.gather(
                asyncio.to_thread(call_client_copy),
                asyncio.to_thread(call_with_user_header),
                call_responses_api(),
                stream_message(),
            )
    columns = "step_id, parent_step_id, agent, user, step_class_declared"
    assert await wait_for_rows(
        gateway, f"SELECT {columns} FROM calls WHERE run_id = 'official' AND finished ORDER BY 1", 4
    ) == [
        ("a", "top", "bot", "José", False),
        ("b", "top", "bot", "own", False),
        ("c ✓", "top", "bot", "José", False),
        ("d", "top", "bot", "José", True),
    ]


async def test_scope_headers_are_not_sent_to_other_hosts():
    users = []

    def record_user(request):
        users.append(request.headers.get("x-steproute-user"))
        return httpx2.Response(200, json={})

    http = httpx2.Client(transport=httpx2.MockTransport(record_user))
    client = steproute.instrument(openai.OpenAI(base_url="http://router.test/v1", api_key="k", http_client=http))
    with steproute.run(user="u-17"):
        for variant in (client, client.with_options(base_url="http://provider.test/v1")):
            variant.chat.completions.create(model="auto", messages=MESSAGES)
    assert users == ["u-17", None]
    with pytest.raises(TypeError, match="dict is not an openai or anthropic client"):
        steproute.instrument({})


async def test_the_example_with_the_official_clients(gateway):
    [example] = (block for block in consumers.read_code_blocks("Python", "python") if "import OpenAI" in block)
    assert Completion().text in await run_python(gateway, example.replace("http://127.0.0.1:8080", gateway.http_url))
    # The example never closes its client: the end of the program sent this.
    query = "SELECT step_id FROM calls WHERE call_id IN (SELECT call_id FROM outcomes WHERE verdict = 'edited')"
    assert await wait_for_rows(gateway, query, 1) == [("draft",)]


async def test_decide_optimize_and_report_now(gateway):
    async with steproute.AsyncClient(gateway.grpc_address, f" {gateway.key}\n") as client:
        assert (await client.decide([messages.Message(role=messages.ROLE_USER, text="Hi")])).routing.model == "usual"
        assert (await client.optimize("Read this." + "\n" * 200 + "Then that.")).saved_tokens > 0
        with pytest.raises(steproute.SteprouteError, match=r"INVALID_REQUEST: outcomes\[0\]") as raised:
            await client.report_now([messages.Outcome(call_id="no signal")])
    assert vars(pickle.loads(pickle.dumps(raised.value))) == vars(raised.value)
    with pytest.raises(steproute.SteprouteError, match="CANCELLED: The client is closed"):
        await client.route("Hi")


async def test_stream_keeps_the_scope_of_its_creation(gateway):
    async with steproute.AsyncClient(gateway.grpc_address, gateway.key) as client:
        with steproute.step("made"):
            stream = client.stream("Hi")
        with steproute.step("read"):
            assert [response async for response in stream][-1].routing.step_id == "made"


async def test_cancelled_task_is_not_retried(gateway):
    async with steproute.AsyncClient(gateway.grpc_address, gateway.key) as client:
        call_task = asyncio.create_task(client.route("Hi"))
        await asyncio.sleep(0)
        call_task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await call_task


async def test_invalid_outcome_does_not_drop_its_batch(gateway, caplog):
    async with steproute.AsyncClient(gateway.grpc_address, gateway.key) as client:
        for number in range(2500):
            client.report(f"many-{number}" if number != 1700 else "x" * 300, tool_executed=True)
        assert await client.flush(60)
    await wait_for_rows(gateway, "SELECT call_id FROM outcomes WHERE call_id LIKE 'many-%'", 2499)
    [warning] = (record for record in caplog.records if record.name == "steproute")
    assert "call_id is longer than" in warning.message


async def test_outcomes_are_queued_while_the_router_is_unavailable(gateway):
    host, port = gateway.grpc_address.split(":")
    is_available, connection_attempted = False, asyncio.Event()

    async def forward_bytes(reader, writer):
        while data := await reader.read(65536):
            writer.write(data)
        writer.close()

    async def proxy_connection(reader, writer):
        if not is_available:
            connection_attempted.set()
            return writer.close()
        from_router, to_router = await asyncio.open_connection(host, port)
        return await asyncio.gather(
            forward_bytes(reader, to_router), forward_bytes(from_router, writer), return_exceptions=True
        )

    async with await asyncio.start_server(proxy_connection, "127.0.0.1", 0) as listener:
        address = f"127.0.0.1:{listener.sockets[0].getsockname()[1]}"
        async with steproute.AsyncClient(address, gateway.key) as client:
            client.report("delayed", retried=False)
            await connection_attempted.wait()
            assert not await client.flush(0.3)
            is_available = True
            assert await client.flush(30)
    assert await wait_for_rows(gateway, "SELECT retried FROM outcomes WHERE call_id = 'delayed'", 1) == [(False,)]


async def test_reporting_never_raises(unreachable_address, caplog, monkeypatch):
    monkeypatch.setattr(reporter, "MAX_QUEUED_OUTCOMES", 2)
    monkeypatch.setattr(reporter, "FLUSH_TIMEOUT_SECONDS", 0.1)
    with steproute.Client(unreachable_address, "key") as client:
        client.report(verdict="accepted")
        client.report("call")
        client.report("call", verdict="liked")
        client.report(object(), retried=True)
        for _ in range(5):
            client.report("call", retried=True)
    client.report("call", retried=True)
    expected_messages = [
        "Name the call",
        "at least one",
        "one of accepted",
        "run_id",
        "2 are already",
        "2 outcomes",
        "closed",
    ]
    warnings = [record.message for record in caplog.records if record.name == "steproute"]
    assert all(
        expected_message in warning for expected_message, warning in zip(expected_messages, warnings, strict=True)
    )


async def test_rejected_key_is_logged_and_not_retried(gateway, caplog):
    async with steproute.AsyncClient(gateway.grpc_address, "wrong") as client:
        client.report("call", retried=True)
        assert await client.flush(30)
    assert "INVALID_KEY" in caplog.text


async def test_a_client_made_before_a_fork_works_in_the_child(gateway):
    source = """
import multiprocessing, steproute_client
client = steproute_client.Client()
def route_and_report(_):
    response = client.route("Hi")
    client.report("forked", retried=True)
    assert client.flush(30)
    return response
with multiprocessing.get_context("fork").Pool(1) as pool:
    print(pool.map(route_and_report, [0])[0].text)
"""
    assert Completion().text in await run_python(gateway, source)
    await wait_for_rows(gateway, "SELECT retried FROM outcomes WHERE call_id = 'forked'", 1)


async def test_an_async_client_outlives_an_event_loop(gateway):
    source = """
import asyncio, steproute_client
client = steproute_client.AsyncClient()
print(*(asyncio.run(client.route("Hi")).text for _ in range(2)))
asyncio.run(client.close())
"""
    assert (await run_python(gateway, source)).count(Completion().text) == 2


async def test_no_router_is_a_retryable_error(unreachable_address):
    with (
        steproute.Client(unreachable_address, "key", max_retries=1) as client,
        pytest.raises(steproute.SteprouteError) as raised,
    ):
        client.route("Hi")
    assert (raised.value.reason, raised.value.retryable, raised.value.call_id) == ("UNAVAILABLE", True, "")


@pytest.mark.parametrize(
    ("address", "key", "expected_message"),
    [(None, None, "STEPROUTE_KEY"), (None, "sr-“secret”", "ASCII"), ("http://127.0.0.1:8080", "key", "gRPC port")],
)
async def test_invalid_setting_raises_error_that_names_it(address, key, expected_message):
    with pytest.raises(ValueError, match=expected_message):
        steproute.Client(address, key)
