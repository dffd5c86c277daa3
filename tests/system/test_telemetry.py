"""Traces at a collector, and metrics at a scraper."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import grpc
import pytest
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2, trace_service_pb2_grpc
from prometheus_client.parser import text_string_to_metric_families

from tests.harness import require_dependency, start_mesh, wait_until

MONITORING = Path(__file__).parents[2] / "deploy/monitoring"
TRACE, PARENT = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"


@pytest.fixture
async def collector():
    class Collector(trace_service_pb2_grpc.TraceServiceServicer):
        def __init__(self):
            self.spans = {}

        async def Export(self, request, context):
            for group in request.resource_spans:
                service = next(
                    item.value.string_value for item in group.resource.attributes if item.key == "service.name"
                )
                self.spans |= {span.span_id: (service, span) for scope in group.scope_spans for span in scope.spans}
            return trace_service_pb2.ExportTraceServiceResponse()

    server, collected = grpc.aio.server(), Collector()
    trace_service_pb2_grpc.add_TraceServiceServicer_to_server(collected, server)
    collected.url = f"http://127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    await server.start()
    yield collected
    await server.stop(0)


async def test_a_call_is_one_trace_across_the_services(provider, collector, tmp_path):
    env = {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url, "OTEL_BSP_SCHEDULE_DELAY": "100"}
    async with start_mesh(
        provider.build_config(classifier={"model": "only"}), tmp_path, processes=True, env=env
    ) as test_mesh:
        body = {"model": "auto", "stream": True, "messages": [{"role": "user", "content": "A private question"}]}
        headers = {"traceparent": f"00-{TRACE}-{PARENT}-01"}
        call_id = (await test_mesh.http.post("/v1/chat/completions", json=body, headers=headers)).headers[
            "x-steproute-call-id"
        ]
        expected = {f"steproute-{service}" for service in ("router", "classifier", "policy", "resolver", "adapter")}
        await wait_until(lambda: {service for service, _ in collector.spans.values()} >= expected)

    spans = {service: span for service, span in collector.spans.values() if service in expected}
    call = spans.pop("steproute-router")
    attributes = {item.key: item.value.string_value or item.value.int_value for item in call.attributes}
    assert (call.name, call.trace_id.hex(), call.parent_span_id.hex()) == ("chat auto", TRACE, PARENT)
    assert attributes.items() >= {"gen_ai.response.id": call_id, "gen_ai.usage.output_tokens": 100}.items()
    children = {service for service, span in collector.spans.values() if span.parent_span_id == call.span_id}
    assert children == set(spans)
    assert call_id in str(spans["steproute-adapter"])
    assert "private" not in str(collector.spans)


async def test_metrics_count_calls_and_cover_the_alerts_and_dashboard(provider, tmp_path, closed_port):
    config = provider.build_config()
    workspace = config["workspaces"][0]
    base_url = f"http://127.0.0.1:{closed_port}/v1"
    workspace["providers"].append({"name": "gone", "kind": "openai-compatible", "base_url": base_url})
    workspace["models"].append(workspace["models"][0] | {"name": "lost", "provider": "gone"})
    async with start_mesh(config, tmp_path, processes=True, env={"STEPROUTE_METRICS_TOKEN": "scraper"}) as test_mesh:
        for model in ("only", "lost", "unknown"):
            await test_mesh.post_chat("Hello", model=model, fallbacks=["only"], agent="an-agent-id", user="a-user-id")
        text = (await test_mesh.http.get("/metrics", headers={"authorization": "Bearer scraper"})).text
        assert (await test_mesh.post_chat("Hello", key="scraper")).status_code == 401

    samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]

    def sum_samples(name, **labels):
        return sum(item.value for item in samples if item.name == name and item.labels.items() >= labels.items())

    assert sum_samples("steproute_calls_total", status="answered") == sum_samples("steproute_call_seconds_count") == 2
    assert sum_samples("steproute_calls_total", reason="unknown_model") == 1
    assert sum_samples("steproute_failed_attempts_total", provider="gone") == 1
    assert sum_samples("steproute_cost_usd_total") == 0.00042
    assert not re.search('call_[0-9a-f]{32}|-id|unknown"', text)
    referenced_metrics = set(re.findall(r"steproute_\w+", "".join(file.read_text() for file in MONITORING.iterdir())))
    assert referenced_metrics <= {item.name for item in samples}


def test_prometheus_accepts_the_alerts_and_the_dashboards_queries(tmp_path):
    promtool = require_dependency(shutil.which("promtool"), "promtool")
    panels = json.loads((MONITORING / "dashboard.json").read_text())["panels"]
    queries = [target["expr"].replace("$__rate_interval", "1m") for panel in panels for target in panel["targets"]]
    rules = [{"record": f"query_{index}", "expr": query} for index, query in enumerate(queries)]
    (tmp_path / "queries.yaml").write_text(json.dumps({"groups": [{"name": "dashboard", "rules": rules}]}))

    subprocess.run([promtool, "check", "rules", MONITORING / "alerts.yaml", tmp_path / "queries.yaml"], check=True)
