"""One scenario in every language, built with its real toolchain and run against the mesh.

`scenario CASE...` opens a run in the trace $TRACE, and a step `plan`. It routes and reports by call id and run id;
streams in a child step and reports by scope; makes a call that names its own step; and runs each case as a parallel
child step.
`loop MODEL FILE` routes and streams until the file exists. Both print `step|characters|reason|retryable|call id`.
"""

import asyncio
import itertools
import os
import shutil
import sys
import uuid
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import pytest
import pytest_asyncio

from tests.harness import require_dependency, start_mesh, wait_until
from tests.providers import Completion, ErrorResponse, Hang, run_provider
from tests.sdk import consumers, replicas, workspace

pytestmark = [pytest.mark.asyncio(loop_scope="module"), pytest.mark.timeout(600)]

CLIENTS = ("python", "python-async", "typescript", "go", "java")
COMPLETION_LENGTH = len(Completion().text)
RATE_LIMITED = ErrorResponse(429, headers={"retry-after": "3"})


@dataclass
class Case:
    response: object
    """The provider's response to the first request, and to later ones unless `recovers` is set."""
    expected_output: tuple
    """The character count, error reason and retryable flag that the client prints."""
    expected_errors: tuple
    """The recorded error of each call, in order."""
    mode: str = "unary"
    size: int = 10
    timeout_ms: int = 60_000
    recovers: bool = False


CASES = {
    **{f"child-{number}": Case(Completion(delay=0.2), (COMPLETION_LENGTH, "", ""), ("",)) for number in range(3)},
    "unknown": Case(None, (0, "UNKNOWN_MODEL", "false"), ("unknown_model",)),
    "rejected": Case(ErrorResponse(400), (0, "PROVIDER_REJECTED", "false"), ("provider_rejected",)),
    "down": Case(ErrorResponse(500), (0, "PROVIDER_FAILED", "true"), ("provider_failed",) * 5),
    "limited": Case(RATE_LIMITED, (COMPLETION_LENGTH, "", ""), ("provider_rate_limited", ""), recovers=True),
    "limited-stream": Case(
        RATE_LIMITED, (COMPLETION_LENGTH, "", ""), ("provider_rate_limited", ""), "stream", recovers=True
    ),
    "limited-past-deadline": Case(
        ErrorResponse(429, headers={"retry-after": "50"}),
        (0, "PROVIDER_RATE_LIMITED", "true"),
        ("provider_rate_limited",),
        timeout_ms=40_000,
    ),
    "cut": Case(
        Completion(then="cut", pause=0.05),
        (COMPLETION_LENGTH, "PROVIDER_FAILED", "true"),
        ("provider_failed",),
        "stream",
    ),
    "cancelled": Case(Completion("Hi", then=Hang()), (2, "", ""), ("cancelled",), "cancel"),
    "timeout": Case(Hang(), (0, "DEADLINE_EXCEEDED", "true"), None, timeout_ms=3000),
    "large": Case(Completion("y" * 2_500_000), (2_500_000, "", ""), ("",), size=4_500_000),
    "too-large": Case(None, (0, "REQUEST_TOO_LARGE", "false"), (), size=32 * 2**20),
}


@pytest.fixture(scope="module")
def builds(tmp_path_factory):
    """Maps each language whose toolchain is installed to a future of its build. The builds run in parallel."""
    checkout = consumers.copy_checkout(tmp_path_factory.mktemp("checkout"))
    with ThreadPoolExecutor() as pool:
        yield {
            language: pool.submit(build, tmp_path_factory.mktemp(language), checkout)
            for language, build in consumers.BUILDERS.items()
            if all(map(shutil.which, consumers.TOOLCHAINS[language]))
        }


async def wait_for_consumer(builds, client):
    language = client.removesuffix("-async")
    consumer = await asyncio.wrap_future(
        require_dependency(builds.get(language), " and ".join(consumers.TOOLCHAINS[language]))
    )
    if client == language:
        return consumer
    return consumers.Consumer([consumer.scenario[0], str(consumers.SCENARIO / "scenario_async.py")], [])


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def gateway(builds, tmp_path_factory):
    request_counts = Counter()

    def respond(request):
        request_counts[request.model] += 1
        case = CASES.get(request.model.partition(".")[2])
        return (
            Completion(delay=0.05)
            if case is None or (case.recovers and request_counts[request.model] > 1)
            else case.response
        )

    # Each client has its own models, so that clients do not share circuit breaker state.
    models = [f"{client}.{name}" for client in CLIENTS for name in (*CASES, "loop") if name != "unknown"]
    async with (
        run_provider("openai-compatible") as server,
        start_mesh(workspace.build_config(server, models), tmp_path_factory.mktemp("mesh")) as started,
    ):
        server.respond = respond
        yield started


async def start_client(gateway, *command, **variables):
    environment = os.environ | {"STEPROUTE_ADDRESS": gateway.grpc_address, "STEPROUTE_KEY": gateway.key} | variables
    pipe = asyncio.subprocess.PIPE
    return await asyncio.create_subprocess_exec(*command, env=environment, stdout=pipe, stderr=pipe)


async def read_output(process):
    try:
        stdout, stderr = await asyncio.wait_for(process.communicate(), 120)
    finally:
        if process.returncode is None:
            process.kill()
    assert process.returncode == 0, stderr.decode()
    return stdout.decode()


@pytest.mark.parametrize("client", CLIENTS)
async def test_scenario_prints_and_records_expected_results(builds, gateway, client):
    consumer, trace = await wait_for_consumer(builds, client), uuid.uuid4().hex
    cases = [f"{name},{client}.{name},{case.mode},{case.size},{case.timeout_ms}" for name, case in CASES.items()]
    output = await read_output(
        await start_client(gateway, *consumer.scenario, "scenario", *cases, AGENT=client, TRACE=trace)
    )

    lines = [line.split("|") for line in output.splitlines()]
    actual_output = {step: (int(characters), reason, retryable) for step, characters, reason, retryable, _ in lines}
    call_ids = {step: call_id for step, *_, call_id in lines}
    assert actual_output == {"plan": (COMPLETION_LENGTH, "", ""), "write": (COMPLETION_LENGTH, "", "")} | {
        name: case.expected_output for name, case in CASES.items()
    }

    async def check_calls_recorded():
        columns = "*, toUnixTimestamp64Milli(time) AS start_ms"
        calls = defaultdict(list)
        for call in await gateway.run_sql(f"SELECT {columns} FROM calls WHERE agent = '{client}' ORDER BY time"):
            assert call["finished"]
            calls[call["step_id"]].append(call)
        expected = {"plan": ("",), "write": ("",), "own": ("",)} | {
            name: case.expected_errors for name, case in CASES.items()
        }
        del expected["timeout"]  # the router sees either its own deadline or the client's cancellation
        assert {step: tuple(call["error"].lower() for call in calls[step]) for step in expected} == expected
        return calls

    calls = await wait_until(check_calls_recorded)
    for call in itertools.chain(*calls.values()):
        step = call["step_id"]
        assert (call["run_id"], call["run_declared"], call["user"]) == (trace, True, "José")
        assert call["parent_step_id"] == ("" if step == "plan" else "plan")
        assert call["step_class_declared"] == (step == "plan")
    assert (calls["plan"][0]["step_class"], calls["write"][0]["streamed"]) == ("planner", True)
    for step in ("plan", "unknown", "rejected", "down", "cut"):
        assert call_ids[step] == calls[step][-1]["call_id"]
    for first, second in (calls["limited"], calls["limited-stream"]):
        assert second["start_ms"] - first["start_ms"] >= 3000
    # The call was cancelled when the client stopped reading, not when the program exited.
    assert calls["cancelled"][0]["start_ms"] + calls["cancelled"][0]["duration_ms"] < calls["limited"][1]["start_ms"]

    async def check_outcomes_recorded():
        ids = call_ids["plan"], calls["write"][0]["call_id"]
        rows = await gateway.run_sql(
            f"SELECT call_id, verdict, json_valid FROM outcomes WHERE call_id IN {ids} ORDER BY 1"
        )
        assert [(row["call_id"], row["verdict"] or None, row["json_valid"]) for row in rows] == [
            (ids[0], "accepted", None),
            (ids[1], None, False),
        ]
        assert await gateway.run_sql(f"SELECT verdict FROM runs WHERE run_id = '{trace}'") == [{"verdict": "edited"}]
        return True

    await wait_until(check_outcomes_recorded)


@pytest.mark.parametrize("language", consumers.BUILDERS)
async def test_documented_examples_run(builds, gateway, language):
    for example in (await wait_for_consumer(builds, language)).examples:
        assert Completion().text in await read_output(await start_client(gateway, *example))


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def rolling_restart_outputs(builds, gateway, tmp_path_factory):
    """Each client's output during a rolling restart of two routers, both of which it had called before."""
    require_dependency(sys.platform == "linux", "Linux, for a second loopback address")
    directory = tmp_path_factory.mktemp("routers")
    commands = {
        client: (await wait_for_consumer(builds, client)).scenario
        for client in CLIENTS
        if client.removesuffix("-async") in builds
    }
    async with replicas.start_two_routers(gateway, directory) as routers:

        async def check_models_served(host, clients):
            served = await routers.fetch_served_models(host)
            assert served is not None
            assert {f"{client}.loop" for client in clients} <= served
            return True

        name = f"{replicas.NAME}:{routers.port}"
        # Java and Node cannot be given a name server in the address.
        addresses = defaultdict(
            lambda: f"dns://127.0.0.1:{routers.dns_port}/{name}",
            java=name,
            typescript="ipv4:" + ",".join(f"{host}:{routers.port}" for host in replicas.HOSTS),
        )
        variables = {"CA": str(routers.ca), "JAVA_TOOL_OPTIONS": f"-Djdk.net.hosts.file={routers.hosts_file}"}
        for host in replicas.HOSTS:
            await wait_until(lambda host=host: check_models_served(host, ()), timeout=90)
        stop_file, output_tasks = directory / "stop", {}
        try:
            for client, command in commands.items():
                process = await start_client(
                    gateway,
                    *command,
                    "loop",
                    f"{client}.loop",
                    stop_file,
                    STEPROUTE_ADDRESS=addresses[client],
                    **variables,
                )
                output_tasks[client] = asyncio.create_task(read_output(process))
            for host in replicas.HOSTS:
                await wait_until(lambda host=host: check_models_served(host, commands), timeout=60)
            for host in replicas.HOSTS:
                await routers.stop(host)
                await routers.start(host)
                # The next router stops as soon as this one listens, possibly before the clients have reconnected.
                await wait_until(lambda host=host: check_models_served(host, ()), timeout=90)
            await wait_until(lambda: check_models_served(replicas.HOSTS[0], commands), timeout=60)
        finally:
            stop_file.touch()
            outputs = dict(zip(output_tasks, await asyncio.gather(*output_tasks.values()), strict=True))
    return outputs


@pytest.mark.parametrize("client", CLIENTS)
async def test_a_rolling_restart_of_two_routers_with_tls_fails_no_call(builds, rolling_restart_outputs, client):
    await wait_for_consumer(builds, client)
    assert set(rolling_restart_outputs[client].splitlines()) == {
        f"unary|{COMPLETION_LENGTH}|||",
        f"stream|{COMPLETION_LENGTH}|||",
    }
