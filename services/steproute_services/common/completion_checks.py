"""Validation of a completion against its prompt. A failure counts against a model; a pass is no evidence."""

from functools import lru_cache

import jsonschema_rs
import orjson

from steproute.common.v1.conversation_pb2 import (
    FINISH_REASON_FILTERED,
    FINISH_REASON_LENGTH,
    FINISH_REASON_PAUSED,
    FINISH_REASON_TOOL_CALLS,
    Answer,
    Prompt,
)
from steproute_services.common.conversation import join_text

MAX_SCHEMA_CHARACTERS = 64_000


def list_failed_checks(prompt: Prompt, completion: Answer) -> list[str]:
    """Return the failed checks: `refusal`, `invalid_arguments` or `invalid_json`. An empty list means none failed."""
    finish_reason = completion.finish_reason
    if finish_reason == FINISH_REASON_FILTERED:
        return ["refusal"]
    if finish_reason == FINISH_REASON_TOOL_CALLS:
        return [] if _has_valid_tool_calls(prompt, completion) else ["invalid_arguments"]
    # A truncated or paused completion is incomplete, so invalid JSON in it is not the model's failure.
    if finish_reason not in (FINISH_REASON_LENGTH, FINISH_REASON_PAUSED) and prompt.HasField("json_output"):
        return [] if _matches_schema(join_text(completion.parts), prompt.json_output.schema_json) else ["invalid_json"]
    return []


def _has_valid_tool_calls(prompt: Prompt, completion: Answer) -> bool:
    tools = {tool.name: tool for tool in prompt.tools}
    for part in completion.parts:
        if part.HasField("tool_call"):
            tool = tools.get(part.tool_call.name)
            if tool is None:
                # Tools that only a provider's own format can express are not in the list.
                if not prompt.native.features:
                    return False
            elif not _matches_schema(part.tool_call.arguments_json or "{}", tool.parameters_json):
                return False
    return True


def _matches_schema(text: str, schema_json: str) -> bool:
    """Return whether `text` is JSON that satisfies `schema_json`. An empty or unusable schema accepts any JSON."""
    try:
        value = orjson.loads(text)
    except orjson.JSONDecodeError:
        return False
    validator = _compile_validator(schema_json) if 0 < len(schema_json) <= MAX_SCHEMA_CHARACTERS else None
    try:
        return validator is None or validator.is_valid(value)
    except ValueError:
        return False


@lru_cache(maxsize=512)
def _compile_validator(schema_json: str) -> jsonschema_rs.Validator | None:
    """Return `None` for an invalid schema. Schemas are untrusted: no remote references, and linear-time patterns."""
    try:
        return jsonschema_rs.validator_for(
            orjson.loads(schema_json),
            validate_formats=False,
            retriever=_reject_remote_reference,
            pattern_options=jsonschema_rs.RegexOptions(),
        )
    except ValueError, jsonschema_rs.ReferencingError:
        return None


def _reject_remote_reference(uri: str) -> None:
    raise ValueError("A schema may not refer to another document.")
