"""Bedrock's Converse API, checked against the service model that botocore ships."""

import re
import uuid
from functools import cache

import orjson
from botocore.session import Session
from botocore.validate import ParamValidator

from tests.providers.script import TokenUsage, split_text
from tests.providers.strictness import compute_signature, require_condition

FINISH_REASONS = {"length": "max_tokens", "filtered": "guardrail_intervened"}


@cache
def get_shape(service, name):
    return Session().get_service_model(service).shape_for(name)


def check_shape(value, name, service="bedrock-runtime"):
    shape = get_shape(service, name)
    report = ParamValidator().validate(value, shape)
    require_condition(not report.has_errors(), report.generate_report())
    _check_constraints(value, shape)


def _check_constraints(value, shape):
    """Check the enums, patterns and maximums, which botocore leaves to the service."""
    metadata = shape.metadata
    if shape.type_name == "structure" and not shape.is_document_type:
        for name, member in value.items():
            _check_constraints(member, shape.members[name])
    elif shape.type_name == "list":
        for item in value:
            _check_constraints(item, shape.member)
    elif shape.type_name == "string":
        require_condition(value in metadata.get("enum", [value]), f"{shape.name}: not in the enum")
        require_condition(re.fullmatch(metadata.get("pattern", "(?s).*"), value), f"{shape.name}: invalid pattern")
    if "max" in metadata:
        size = value if isinstance(value, int | float) else len(value)
        require_condition(size <= metadata["max"], f"{shape.name}: above the maximum")


def validate_request(request):
    body = request.body
    check_shape(body | {"modelId": request.model}, "ConverseRequest")
    is_nova = "nova" in request.model
    require_condition(is_nova or b"cachePoint" not in request.content, "This model does not allow prompt caching.")
    require_condition(request.content.count(b'"cachePoint"') <= 4, "A maximum of 4 cache points may be provided.")
    require_condition(
        is_nova or "toolChoice" not in body.get("toolConfig", ()), "This model doesn't support toolChoice."
    )
    require_condition(is_nova or "stopSequences" not in body.get("inferenceConfig", ()), "No stopSequences here.")
    require_condition(not (is_nova and "additionalModelRequestFields" in body), "extraneous key is not permitted")
    roles = [message["role"] for message in body["messages"]]
    require_condition(roles == ["user", "assistant"] * (len(roles) // 2) + ["user"], "Roles must alternate.")
    pending_ids = []
    for message in body["messages"]:
        blocks = message["content"]
        require_condition(blocks and all(block.get("text", "x").strip() for block in blocks), "A text field is blank.")
        block_types = {key for block in blocks for key in block}
        require_condition("document" not in block_types or "text" in block_types, "A text block must be included.")
        result_ids = [block["toolResult"]["toolUseId"] for block in blocks if "toolResult" in block]
        require_condition(sorted(result_ids) == sorted(pending_ids), "Expected toolResult blocks for the toolUse ids.")
        if result_ids and "llama" in request.model:
            require_condition(len(result_ids) == len(blocks), "Conversation blocks and tool results cannot be mixed.")
        pending_ids = [block["toolUse"]["toolUseId"] for block in blocks if "toolUse" in block]
        require_condition(not pending_ids or "toolConfig" in body, "toolConfig must be defined when using toolUse.")
        for reasoning in [
            block["reasoningContent"]["reasoningText"] for block in blocks if "reasoningContent" in block
        ]:
            expected_signature = compute_signature(request, reasoning["text"])
            require_condition(reasoning["signature"] == expected_signature, "Invalid signature in thinking block")


def build_unary_response(request, completion):
    content = []
    if completion.thinking:
        reasoning = {"text": completion.thinking, "signature": compute_signature(request, completion.thinking)}
        content.append({"reasoningContent": {"reasoningText": reasoning}})
    content += [{"text": completion.text}] if completion.text else []
    for call in completion.calls:
        call_id = call.id or f"tooluse_{uuid.uuid4().hex[:22]}"
        content.append({"toolUse": {"toolUseId": call_id, "name": call.name, "input": call.arguments}})
    tokens = completion.tokens or TokenUsage(0, 0)
    usage = {
        "inputTokens": tokens.input - tokens.cache_read - tokens.cache_write,
        "cacheReadInputTokens": tokens.cache_read,
        "cacheWriteInputTokens": tokens.cache_write,
        "outputTokens": tokens.output,
        "totalTokens": tokens.input + tokens.output,
    }
    default_reason = "tool_use" if completion.calls else "end_turn"
    response = {
        "output": {"message": {"role": "assistant", "content": content}},
        "stopReason": FINISH_REASONS.get(completion.finish, completion.finish) or default_reason,
        "usage": usage,
        "metrics": {"latencyMs": 1},
    }
    check_shape(response, "ConverseResponse")
    return response


def build_stream_events(request, completion):
    final = build_unary_response(request, completion)
    leading_events, trailing_events = [{"messageStart": {"role": "assistant"}}], []
    for index, block in enumerate(final["output"]["message"]["content"]):
        (trailing_events if "toolUse" in block else leading_events).extend(_iter_block_events(index, block))
    trailing_events.append({"messageStop": {"stopReason": final["stopReason"]}})
    trailing_events.append({"metadata": {"usage": final["usage"], "metrics": final["metrics"]}})
    for event in leading_events + trailing_events:
        check_shape(event, "ConverseStreamOutput")
    return leading_events, trailing_events


def _iter_block_events(index, block):
    if call := block.get("toolUse"):
        start = {"toolUse": {"toolUseId": call["toolUseId"], "name": call["name"]}}
        yield {"contentBlockStart": {"contentBlockIndex": index, "start": start}}
        arguments = orjson.dumps(call["input"]).decode() if call["input"] else ""
        deltas = [{"toolUse": {"input": fragment}} for fragment in ["", *split_text(arguments)]]
    elif reasoning := block.get("reasoningContent", {}).get("reasoningText"):
        deltas = [{"reasoningContent": {"text": fragment}} for fragment in split_text(reasoning["text"])]
        deltas.append({"reasoningContent": {"signature": reasoning["signature"]}})
    else:
        deltas = [{"text": fragment} for fragment in split_text(block["text"])]
    yield from ({"contentBlockDelta": {"contentBlockIndex": index, "delta": delta}} for delta in deltas)
    yield {"contentBlockStop": {"contentBlockIndex": index}}
