"""The console's server side: its files, and the public RPCs as JSON."""

import asyncio
import json
import re
from pathlib import Path

import httpx
import pytest
from google.protobuf import json_format
from hypothesis import given
from hypothesis import strategies as st

from steproute.admin.v1.admin_pb2 import GetWorkspaceResponse
from steproute.common.v1.access_pb2 import ACCESS_CALLER, ACCESS_OPERATOR
from steproute_services.router.console.transcoding import serialize_message
from tests.console.page_object import post_rpc
from tests.providers import Completion

module_loop = pytest.mark.asyncio(loop_scope="module")
WHO_AM_I = "/rpc/steproute.admin.v1.AdminService/WhoAmI"
HELLO = {"prompt": {"messages": [{"role": "ROLE_USER", "text": "Hello"}]}}


def get_status_and_reason(response):
    return response.status_code, response.json()["error"]["reason"]


def parse_events(response):
    matches = re.findall(r"^(?:event: (\w+)\n)?data: (.*)\n\n", response.text, re.M)
    return [(name, json.loads(data)) for name, data in matches]


@module_loop
async def test_files_need_no_key_forbid_inline_code_and_are_revalidated(gateway):
    async with httpx.AsyncClient(base_url=gateway.http_url, trust_env=False) as anonymous_client:
        page = await anonymous_client.get("/")
        again = await anonymous_client.get("/", headers={"if-none-match": page.headers["etag"]})
        script = await anonymous_client.get("/console/main.js")
        outside = await anonymous_client.get("/console/%2e%2e/files.py")
    policy = page.headers["content-security-policy"]
    assert "default-src 'none'" in policy
    assert "frame-ancestors 'none'" in policy
    assert "unsafe" not in policy
    assert script.headers["content-type"].startswith("text/javascript")
    assert (again.status_code, outside.status_code) == (304, 404)


@module_loop
async def test_every_rpc_needs_the_role_that_its_proto_names(gateway):
    for path, method in gateway.node.methods.items():

        async def post_with_key(secret, path=path):
            headers = {"authorization": f"Bearer {secret}"}
            return (await gateway.http.post(f"/rpc{path}", json={"no_such_field": 1}, headers=headers)).status_code

        assert await post_with_key("wrong") == 401
        if not method.access:
            assert await post_with_key(gateway.service_token) == 404, path
            continue
        assert await post_with_key(gateway.keys["app"]) == (400 if method.access == ACCESS_CALLER else 403), path
        assert await post_with_key(gateway.keys["admin"]) == (403 if method.access == ACCESS_OPERATOR else 400), path


@module_loop
async def test_the_key_is_read_from_the_authorization_header_alone(gateway):
    async with httpx.AsyncClient(base_url=gateway.http_url, trust_env=False) as anonymous_client:
        other_headers = {"x-api-key": gateway.key, "cookie": f"key={gateway.key}"}
        response = await anonymous_client.post(WHO_AM_I, params={"key": gateway.key}, json={}, headers=other_headers)
    assert get_status_and_reason(response) == (401, "INVALID_KEY")


@module_loop
@pytest.mark.parametrize(
    "headers",
    [
        {"sec-fetch-site": "cross-site"},
        {"sec-fetch-site": "same-site"},
        {"origin": "http://shop.example"},
        {"origin": "http://127.0.0.1"},
        {"origin": "null"},
    ],
)
async def test_cross_site_request_is_rejected_even_with_a_key(gateway, headers):
    assert get_status_and_reason(await post_rpc(gateway, "admin.WhoAmI", headers=headers)) == (403, "FORBIDDEN")
    assert (await post_rpc(gateway, "admin.WhoAmI", headers={"origin": gateway.http_url})).json()["key"] == "root"


@module_loop
@pytest.mark.parametrize(
    ("body", "media_type", "status", "expected_text"),
    [
        ("{}", "text/plain", 400, "application/json"),
        ("{", "application/json", 400, "not valid JSON"),
        ("[]", "application/json", 400, "JSON object"),
        ('{"modle": "auto"}', "application/json", 400, "modle"),
        ('{"prompt": {"messages": 3}}', "application/json", 400, "messages"),
        ('{"prompt": {"messages": [7]}}', "application/json", 400, "messages"),
        ('{"prompt": {"max_output_tokens": 1e99}}', "application/json", 400, "max_output_tokens"),
        ('{"prompt": {"messages": [{"role": "boss"}]}}', "application/json", 400, "boss"),
        (
            '{"prompt":{"messages":[' + '{"parts":[{"tool_result":' * 200 + "{}" + "}]}" * 200 + "]}}",
            "application/json",
            400,
            "deep",
        ),
        (json.dumps({"model": "x" * 2**20}), "application/json", 413, "1 MB"),
        (json.dumps({"prompt": {"messages": [{}] * 60_000}}), "application/json", 413, "commas"),
    ],
    ids=lambda value: str(value)[:24],
)
async def test_invalid_body_is_rejected_with_its_cause(gateway, body, media_type, status, expected_text):
    path = "/rpc/steproute.router.v1.RouterService/Decide"
    response = await gateway.http.post(path, content=body, headers={"content-type": media_type})
    assert response.status_code == status
    assert expected_text in response.json()["error"]["message"]


@module_loop
async def test_stream_ends_with_an_end_or_error_event(gateway):
    gateway.scripted.enqueue(Completion("All of it."), Completion("Only a part of it.", then="cut"))
    *pieces, (_, last), end = parse_events(await post_rpc(gateway, "router.RouteStream", HELLO, key="lab/admin"))
    deltas = [delta for _, message in [*pieces, ("", last)] for delta in message["deltas"]]
    assert "".join(delta["part"]["text"] for delta in deltas) == "All of it."
    assert last["routing"]["cost_nano_usd"].isdigit()
    assert end == ("end", {})

    name, data = parse_events(await post_rpc(gateway, "router.RouteStream", HELLO, key="lab/admin"))[-1]
    assert (name, data["error"]["reason"]) == ("error", "PROVIDER_FAILED")

    rejected = await post_rpc(gateway, "router.RouteStream", HELLO | {"model": "absent"})
    assert get_status_and_reason(rejected) == (404, "UNKNOWN_MODEL")
    assert rejected.json()["error"]["call_id"].startswith("call_")


@module_loop
async def test_the_documented_request_works(gateway):
    docs_text = (Path(__file__).parents[2] / "docs/console.md").read_text()
    command = re.search(r"```sh\n(curl .*?)```", docs_text, re.S)[1].replace("http://127.0.0.1:8080", gateway.http_url)
    script = f"STEPROUTE_KEY={gateway.key}; export no_proxy='*'; {command}"
    process = await asyncio.create_subprocess_shell(script, stdout=asyncio.subprocess.PIPE)
    assert json.loads((await process.communicate())[0])["totals"]["cost_nano_usd"].isdigit()


@given(st.lists(st.tuples(st.text(max_size=700), st.integers(0, 2**63 - 1), st.booleans()), max_size=8))
def test_incremental_serialization_equals_the_library_output(entries):
    message = GetWorkspaceResponse()
    for text, number, flag in entries:
        message.notes.append(text)
        message.effective.aliases[text].cheap.append(text)
        message.effective.models.add(name=text, enabled=flag).prices.rates.input = number
        message.saved.models.add(enabled=flag).quirks.update({"nested": {"list": [text, flag]}})
    options = {"always_print_fields_with_no_presence": True, "preserving_proto_field_name": True}
    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        assert json.loads(runner.run(serialize_message(message))) == json_format.MessageToDict(message, **options)
