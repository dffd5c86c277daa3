"""The files in deploy/: checked by their own tools, and their commands run as plain processes."""

import asyncio
import os
import re
import shutil
import ssl
import subprocess
from collections import Counter

import httpx
import kubernetes_validate
import pytest
import yaml

import steproute_client
from steproute_services.mesh.settings import SERVICES
from tests.harness import require_dependency, run_steproute, wait_until
from tests.providers.permissive import COST_NANO_USD
from tests.system.cluster import DEPLOY, build_pods, load_manifests, read_image_variables
from tests.system.launcher import launch_steproute

KEY = "sr-deployed"


def test_manifests_match_the_kubernetes_schemas():
    for manifest in load_manifests():
        kubernetes_validate.validate(manifest, "1.33", strict=True)


def test_the_image_is_built_from_files_that_exist():
    copied = re.findall(r"^COPY (?!--from)(.+) \S+$", (DEPLOY / "Dockerfile").read_text(), re.MULTILINE)

    assert [path for path in " ".join(copied).split() if not (DEPLOY.parent / path).exists()] == []


async def test_the_compose_file_starts_a_mesh_that_routes(tmp_path, closed_port, kafka, postgres):
    compose = require_dependency(shutil.which("docker-compose"), "docker-compose")
    variables = os.environ | {"STORE_PASSWORD": "secret", "OPENAI_API_KEY": "sk-never-sent"}
    command = [compose, "-f", DEPLOY / "compose.yaml", "config"]
    rendered_config = await asyncio.to_thread(subprocess.check_output, command, env=variables)
    service = yaml.safe_load(rendered_config)["services"]["steproute"]
    env = read_image_variables() | service["environment"]
    assert service["command"] == ["up"]
    assert env["STEPROUTE_DATABASE"] == "postgresql://steproute:secret@postgres:5432/steproute"
    env |= {"STEPROUTE_KAFKA": kafka.hosts, "STEPROUTE_KAFKA_TOPIC_PREFIX": kafka.topic_prefix}
    # No ClickHouse server listens there, which must stop nothing.
    env |= {"STEPROUTE_DATABASE": postgres, "STEPROUTE_HOST": "127.0.0.1"}
    env["STEPROUTE_CLICKHOUSE"] = env["STEPROUTE_CLICKHOUSE"].replace("clickhouse:8123", f"127.0.0.1:{closed_port}")

    async with launch_steproute(tmp_path, env=env) as test_mesh:
        check = service["healthcheck"]["test"][-1].replace("http://127.0.0.1:8080", test_mesh.http_url)
        await asyncio.to_thread(exec, check)
        decided = await test_mesh.run_cli("route", "Hello", "--decide", "--key", test_mesh.first_key)
    assert " at openai" in decided.stdout, decided.stderr


@pytest.mark.timeout(600)
async def test_replicas_share_runs_and_budgets_and_a_rolling_restart_fails_no_call(provider, tmp_path, kafka, postgres):
    cluster = sorted(build_pods(tmp_path, kafka, postgres), key=lambda pod: SERVICES.index(pod.service))
    routers = [pod for pod in cluster if pod.service == "router"]
    addresses = [f"{pod.address}:{pod.variables['STEPROUTE_GRPC_PORT']}" for pod in routers]
    authority = tmp_path / "secrets/ca.crt"
    budget = {"name": "ten-calls", "scope": "agent", "subject": "thrifty", "limit_usd": 10 * COST_NANO_USD / 1e9}
    config = provider.build_config(keys=[{"name": "app", "secret_env": "APP_KEY"}], budgets=[budget])
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(config))
    operator = {"APP_KEY": KEY, "STEPROUTE_SERVICE_TOKEN": routers[0].variables["STEPROUTE_SERVICE_TOKEN"]}
    operator |= {
        "STEPROUTE_ADDRESS": f"tls://{addresses[0]}",
        "STEPROUTE_TLS_CA": str(authority),
        "STEPROUTE_TLS_NAME": "steproute",
    }

    async def post_chat(index, text, **annotations):
        pod = routers[index % 2]
        return await http.post(
            f"https://{pod.address}:{pod.variables['STEPROUTE_HTTP_PORT']}/v1/chat/completions",
            json={"model": "auto", "messages": [{"role": "user", "content": text}], "steproute": annotations},
            extensions={"sni_hostname": "steproute"},
        )

    async def send_calls():
        while is_restarting:
            if len(call_ids) % 2:
                call_ids.append((await client.route("rolling")).routing.call_id)
            else:
                call_ids.append([response async for response in client.stream("rolling")][-1].routing.call_id)
            await asyncio.sleep(0.05)

    async def count_recorded_calls_by_run():
        query = "SELECT call_id, run_id FROM calls WHERE status = 'answered'"
        rows = [line.split() for line in (await run_steproute("sql", query, env=operator)).stdout.splitlines()[1:]]
        assert Counter(call_id for call_id, _ in rows).items() >= Counter(call_ids).items()
        return Counter(run_id for _, run_id in rows)

    ssl_context = ssl.create_default_context(cafile=authority)
    http = httpx.AsyncClient(verify=ssl_context, headers={"x-api-key": KEY}, timeout=30, trust_env=False)
    client = steproute_client.AsyncClient(
        f"ipv4:{','.join(addresses)}", KEY, tls=steproute_client.Tls(authority.read_bytes(), "steproute")
    )
    call_ids, is_restarting = [], True
    try:
        await asyncio.gather(*(pod.start() for pod in cluster))
        applied = await run_steproute("apply", tmp_path / "config.yaml", env=operator)
        assert applied.returncode == 0, applied.stderr

        async def is_every_router_serving():
            return all([(await post_chat(index, "ready")).is_success for index in range(2)])

        await wait_until(is_every_router_serving)
        for index in range(5):
            call_ids.append(
                (await post_chat(index, "step", run={"id": "job"}, step={"id": f"step-{index}"})).json()["id"]
            )
        for _ in range(3):
            await asyncio.gather(*(post_chat(index, "thrifty", agent="thrifty") for index in range(20)))
        assert 5 <= provider.request_counts["thrifty"] <= 10

        callers = [asyncio.create_task(send_calls()) for _ in range(3)]
        for replica in range(2):
            replica_pods = [pod for pod in cluster if pod.address.endswith(f".{replica + 1}")]
            await asyncio.gather(*(pod.stop() for pod in replica_pods))
            await asyncio.gather(*(pod.start() for pod in replica_pods))
            await asyncio.sleep(1.5)  # a client's maximum reconnect delay
        is_restarting = False
        await asyncio.gather(*callers)

        assert (await wait_until(count_recorded_calls_by_run, timeout=90))["job"] == 5
    finally:
        await asyncio.gather(client.close(), http.aclose())
        await asyncio.gather(*(pod.stop() for pod in cluster))
