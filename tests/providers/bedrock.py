"""Amazon Bedrock. botocore checks each signature, and parses each frame before it is sent."""

import base64
import re
import struct
from urllib.parse import unquote
from zlib import crc32

import orjson
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from botocore.eventstream import EventStreamBuffer

from tests.providers.cloud import HostedApi, get_bearer_token
from tests.providers.converse import check_shape
from tests.providers.script import ErrorResponse
from tests.providers.strictness import require_condition

BASE_PATH = ""
SETTINGS = {"region": "us-east-1"}
MODEL_PATH = re.compile(r"/model/([^/]+)/(invoke|invoke-with-response-stream|converse|converse-stream)")
EXCEPTIONS = {400: "validationException", 429: "throttlingException", 503: "serviceUnavailableException"}


def compute_authorization(access_keys, region, method, url, headers, content):
    """Return botocore's `authorization` header for `headers`, which are the signed ones."""
    request = AWSRequest(method, url, headers, content)
    request.context["timestamp"] = headers["x-amz-date"]
    signer = SigV4Auth(Credentials(*access_keys.split(":")), "bedrock", region)
    signature = signer.signature(signer.string_to_sign(request, signer.canonical_request(request)), request)
    signer._inject_signature_to_request(request, signature)
    return request.headers["authorization"]


def encode_frame(headers, payload):
    encoded_headers = b"".join(
        struct.pack(f">B{len(name)}sBH", len(name), name.encode(), 7, len(value)) + value.encode()
        for name, value in headers.items()
    )
    prelude = struct.pack(">II", 16 + len(encoded_headers) + len(payload), len(encoded_headers))
    frame = prelude + crc32(prelude).to_bytes(4) + encoded_headers + payload
    frame += crc32(frame).to_bytes(4)
    buffer = EventStreamBuffer()
    buffer.add_data(frame)
    assert [(message.headers, message.payload) for message in buffer] == [(headers, payload)]
    return frame


class BedrockApi(HostedApi):
    def parse_metadata(self, request):
        request.key = self._authenticate(request)
        if match := MODEL_PATH.fullmatch(request.path):
            request.model, request.streamed = unquote(match[1]), match[2].endswith("stream")
        else:
            request.model, request.streamed = request.body.get("model", ""), bool(request.body.get("stream"))

    def _authenticate(self, request):
        """Return the server's key if it is a pair of access keys that signed `request`; else the bearer token."""
        headers, key = request.headers, self.server.key or ""
        signed_names = re.search(r"SignedHeaders=([^,]+)", headers.get("authorization", ""))
        if not (signed_names and ":" in key):
            return get_bearer_token(request)
        names = {"host", *signed_names[1].split(";"), *(name for name in headers if name.startswith("x-amz-"))}
        url, signed_headers = f"http://{headers['host']}{request.target}", {name: headers[name] for name in names}
        expected = compute_authorization(key, SETTINGS["region"], request.method, url, signed_headers, request.content)
        has_session_token = headers.get("x-amz-security-token", "") == "".join(key.split(":")[2:])
        return key if headers["authorization"] == expected and has_session_token else ""

    def validate_request(self, request):
        model = request.model.partition("openai.")[2]
        self.validate_as_maker(request, path=request.path.removeprefix("/openai"), model=model)

    def build_invalid_key_error(self, key):
        headers = {"x-amzn-errortype": "UnrecognizedClientException:http://internal.amazon.com/coral/"}
        return ErrorResponse(403, "The security token included in the request is invalid.", headers=headers)


class ConverseApi(BedrockApi):
    STREAM_CONTENT_TYPE = "application/vnd.amazon.eventstream"

    def validate_request(self, request):
        require_condition(MODEL_PATH.fullmatch(request.path), "Unknown operation.", status=404)
        self._module.validate_request(request)

    def build_error(self, error_response):
        return {"message": error_response.message}

    def build_error_events(self, error_response):
        return [error_response]

    def encode_event(self, event):
        if isinstance(event, ErrorResponse):
            name = EXCEPTIONS.get(event.status, "modelStreamErrorException")
            headers, payload = {":message-type": "exception", ":exception-type": name}, self.build_error(event)
        else:
            [(name, payload)] = event.items()
            headers = {":message-type": "event", ":event-type": name}
        return encode_frame(headers | {":content-type": "application/json"}, orjson.dumps(payload))

    def build_model_list(self, request, models):
        """Return every foundation model, or one inference profile to a page."""
        arn = "arn:aws:bedrock:us-east-1::foundation-model/amazon.nova-lite-v1:0"
        profiles = [model for model in models if model.startswith(("us.", "global."))]
        if request.path == "/foundation-models":
            page = {"modelSummaries": [_summarize_model(model, arn) for model in models if model not in profiles]}
            check_shape(page, "ListFoundationModelsResponse", "bedrock")
            return page
        assert request.path == "/inference-profiles"
        index = int(request.query.get("nextToken", "0").partition("+")[0])
        summary = {"inferenceProfileName": "A profile", "models": [{"modelArn": arn}], "status": "ACTIVE"}
        summary |= {"inferenceProfileId": profiles[index], "type": "SYSTEM_DEFINED"}
        summary["inferenceProfileArn"] = f"arn:aws:bedrock:us-east-1:123456789012:inference-profile/{profiles[index]}"
        page = {"inferenceProfileSummaries": [summary]}
        page |= {"nextToken": f"{index + 1}+a/b=="} if index + 1 < len(profiles) else {}
        check_shape(page, "ListInferenceProfilesResponse", "bedrock")
        return page


class InvokeApi(ConverseApi):
    def validate_request(self, request):
        body = request.body
        require_condition("stream" not in body, "stream: Extra inputs are not permitted")
        require_condition("cache_control" not in body or "-4-5" not in request.model, "cache_control: Extra inputs")
        self.validate_hosted_claude(request, ("bedrock-2023-05-31", "2026-10-21"), body.get("anthropic_beta"))

    def build_unary_response(self, request, completion):
        return self._module.build_unary_response(request, completion) | {"model": _get_claude_name(request)}

    def build_stream_events(self, request, completion):
        leading_events, trailing_events = self._module.build_stream_events(request, completion)
        leading_events[0]["message"]["model"] = _get_claude_name(request)
        return leading_events, trailing_events

    def encode_event(self, event):
        if isinstance(event, dict):
            event = {"chunk": {"bytes": base64.b64encode(orjson.dumps(event)).decode(), "p": "abcdef"}}
        return super().encode_event(event)


def _get_claude_name(request):
    return request.model.rpartition("anthropic.")[2].removesuffix("-v1:0")


def _summarize_model(model, arn):
    return {
        "modelId": model,
        "modelArn": arn,
        "inputModalities": ["TEXT", "IMAGE"],
        "outputModalities": ["EMBEDDING" if "embed" in model else "TEXT"],
        "responseStreamingSupported": True,
        "inferenceTypesSupported": [] if "claude" in model else ["ON_DEMAND"],
    }


def select_api(server, request):
    if request.path.startswith("/openai/v1/"):
        return BedrockApi("responses" if request.path.endswith("/responses") else "chat", server)
    return InvokeApi("messages", server) if "/invoke" in request.path else ConverseApi("converse", server)
