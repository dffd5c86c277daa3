"""Whether the members of a cascade agree. The router and discovery share it, so a cascade is tested as it is served."""

import json
import re
import unicodedata
from collections import Counter
from collections.abc import Hashable, Sequence
from decimal import Decimal
from typing import Any

from steproute.common.v1.conversation_pb2 import FINISH_REASON_STOP, FINISH_REASON_TOOL_CALLS, Answer, Prompt
from steproute.common.v1.labels_pb2 import STRATEGY_LATENCY, Strategy
from steproute_services.common.completion_checks import list_failed_checks
from steproute_services.common.conversation import join_text
from steproute_services.wire.egress.request import has_only_sampling_features

MAX_SHORT_TEXT_CHARACTERS = 200

_COMPARABLE_PART_KINDS = frozenset({"text", "tool_call", "reasoning"})
_CODE_BLOCK = re.compile(r"```(?:json)?(.*)```", re.DOTALL | re.IGNORECASE)
_JSON_START = re.compile(r'\{|\[\s*[\[{"]')
# Most providers report a refusal as ordinary text.
_REFUSAL_START = re.compile(
    r"(?:i'm |i am )?sorry\b|i apologi[sz]e|i(?: can't| cannot| won't|(?:'m| am) (?:un|not )able)"
)
_MISSING_FIELD = object()


def is_call_eligible(prompt: Prompt, strategy: Strategy.ValueType) -> bool:
    """Return whether a cascade may serve `prompt`. Native features include hosted tools, which must not run twice."""
    native = prompt.native
    return strategy != STRATEGY_LATENCY and (not native.features or has_only_sampling_features(native))


def is_completion_eligible(prompt: Prompt, completion: Answer) -> bool:
    """Return whether `completion` can agree with another: valid tool calls, JSON or short text."""
    return compute_agreement_key(prompt, completion) is not None


def completions_agree(prompt: Prompt, first: Answer, second: Answer, compare_fields: Sequence[str] = ()) -> bool:
    """Return whether both completions are eligible and equivalent. `compare_fields` is the call's `step.compare`."""
    key = compute_agreement_key(prompt, first, compare_fields)
    return key is not None and key == compute_agreement_key(prompt, second, compare_fields)


def compute_agreement_key(prompt: Prompt, completion: Answer, compare_fields: Sequence[str] = ()) -> Hashable | None:
    """Return a value that is equal for completions that agree.

    Return None for a completion that agrees with none: truncated, empty, refused, invalid or long text.
    """
    if completion.finish_reason not in (FINISH_REASON_STOP, FINISH_REASON_TOOL_CALLS):
        return None
    parts = completion.parts[:]
    if any(part.WhichOneof("content") not in _COMPARABLE_PART_KINDS for part in parts):
        return None
    if list_failed_checks(prompt, completion):
        return None
    try:
        if calls := [part.tool_call for part in parts if part.HasField("tool_call")]:
            call_counts = Counter(
                (call.name, _make_hashable(_parse_json(call.arguments_json or "{}"))) for call in calls
            )
            return "tool_calls", frozenset(call_counts.items())
        return _compute_content_key(join_text(parts).strip(), prompt.HasField("json_output"), compare_fields)
    except ValueError, ArithmeticError, RecursionError:
        return None


def normalize_short_text(text: str) -> str:
    """Return `text` without case, repeated whitespace, enclosing quotes or emphasis, and a final period."""
    words = unicodedata.normalize("NFC", text).casefold().replace("\u2019", "'").split()
    return " ".join(words).lstrip("\"'`* ").rstrip("\"'`*. ")


def _compute_content_key(text: str, expects_json: bool, compare_fields: Sequence[str]) -> Hashable | None:
    """Return the agreement key of a completion's text. Raise `ValueError` for malformed JSON."""
    json_text = block[1].strip() if (block := _CODE_BLOCK.fullmatch(text)) else text
    if expects_json or _JSON_START.match(json_text):
        value = _parse_json(json_text)
        if value in ({}, "", None):
            return None
        selected = [_select_field(value, field) for field in compare_fields]
        # If no field matches, as with a misspelled name, any two values would agree.
        if any(_contains_value(field_value) for field_value in selected):
            return "json_fields", _make_hashable(selected)
        return "json", _make_hashable(value)
    if len(text) > MAX_SHORT_TEXT_CHARACTERS:
        return None
    normalized = normalize_short_text(text)
    return ("text", normalized) if normalized and not _REFUSAL_START.match(normalized) else None


def _parse_json(text: str) -> Any:
    # `Decimal` keeps long numbers distinct, which floats would round to the same value.
    return json.loads(text, parse_int=Decimal, parse_float=Decimal, parse_constant=_reject_constant)


def _reject_constant(name: str) -> None:
    raise ValueError(f"{name} is not valid JSON.")


def _make_hashable(value: Any) -> Hashable:
    """Return a hashable form of `value` that ignores key order, and in which `true` differs from 1."""
    if isinstance(value, dict):
        return frozenset((name, _make_hashable(member)) for name, member in value.items())
    if isinstance(value, list):
        return tuple(_make_hashable(element) for element in value)
    return isinstance(value, bool), value


def _select_field(value: Any, field_path: str) -> Any:
    """Return the field of `value` at the dotted `field_path`. An array yields that field of each element."""
    if isinstance(value, list):
        return [_select_field(element, field_path) for element in value]
    if not isinstance(value, dict):
        return _MISSING_FIELD
    if field_path in value:
        return value[field_path]
    name, _, nested_path = field_path.partition(".")
    return _select_field(value[name], nested_path) if name in value else _MISSING_FIELD


def _contains_value(selected: Any) -> bool:
    if isinstance(selected, list) and selected:
        return any(_contains_value(element) for element in selected)
    return selected is not _MISSING_FIELD
