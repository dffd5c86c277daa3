"""Validates a request against the limits that every ingress shares."""

import math
from collections.abc import Container, Iterable

from steproute.common.v1.annotations_pb2 import Annotations, StepMode
from steproute.common.v1.conversation_pb2 import Prompt, Role, ToolMode
from steproute.common.v1.labels_pb2 import Capability, StepClass, Strategy, Thinking
from steproute_services.common.errors import build_invalid_request_error
from steproute_services.common.ids import MAX_ID_LENGTH
from steproute_services.router.call import GRPC_INGRESS, Call

MAX_MESSAGES = 100_000
MAX_TOOLS = 1_000
MAX_FALLBACKS = 8
MAX_COMPARE_FIELDS = 64

ROLES = frozenset(Role.values()[1:])
_STRATEGIES = frozenset(Strategy.values())
_THINKING = frozenset(Thinking.values())
_CAPABILITIES = frozenset(Capability.values()[1:])
_STEP_CLASSES = frozenset(StepClass.values())
_STEP_MODES = frozenset(StepMode.values())


def validate_call(call: Call) -> None:
    """Raise `invalid_request`, naming the field, if the call's model, prompt or annotations are out of bounds."""
    _check_id("model", call.model)
    if not 1 <= len(call.roles) <= MAX_MESSAGES:
        raise build_invalid_request_error(
            f"A request has from 1 to {MAX_MESSAGES:,} messages; this one has {len(call.roles):,}."
        )
    if not ROLES.issuperset(call.roles):
        invalid_index = next(index for index, role in enumerate(call.roles) if role not in ROLES)
        raise build_invalid_request_error(f"messages[{invalid_index}] needs a role.")
    # The HTTP ingresses build their own messages, which never set both.
    for index, message in enumerate(call.messages) if call.record.door == GRPC_INGRESS else ():
        if message.parts and message.text:
            raise build_invalid_request_error(f"messages[{index}] sets both text and parts; set one.")
    _check_prompt(call.prompt)
    if call.has_annotations:
        _check_annotations(call.annotations)


def _check_prompt(prompt: Prompt) -> None:
    if prompt.HasField("max_output_tokens") and not prompt.max_output_tokens:
        raise build_invalid_request_error("The output limit must be at least 1 token.")
    if not (math.isfinite(prompt.temperature) and prompt.temperature >= 0):
        raise build_invalid_request_error("temperature must be 0 or more.")
    if not 0 <= prompt.top_p <= 1:
        raise build_invalid_request_error("top_p must be from 0 to 1.")
    if len(prompt.tools) > MAX_TOOLS:
        raise build_invalid_request_error(
            f"A request has at most {MAX_TOOLS:,} tools; this one has {len(prompt.tools):,}."
        )
    if prompt.HasField("tool_choice"):
        _check_enum_values("tool_choice.mode", [prompt.tool_choice.mode], ToolMode.values())


def _check_annotations(annotations: Annotations) -> None:
    step = annotations.step
    _check_id("agent", annotations.agent)
    _check_id("user", annotations.user)
    _check_id("run.id", annotations.run.id)
    _check_id("step.id", step.id)
    _check_id("step.parent", step.parent)
    _check_id("step.reviews", step.reviews)
    if not 0 <= step.min_score <= 1:
        raise build_invalid_request_error("step.min_score must be from 0 to 1.")
    if len(annotations.fallbacks) > MAX_FALLBACKS:
        raise build_invalid_request_error(f"A request lists at most {MAX_FALLBACKS} fallbacks.")
    for fallback in annotations.fallbacks:
        _check_id("A name in fallbacks", fallback)
    if len(step.compare) > MAX_COMPARE_FIELDS:
        raise build_invalid_request_error(f"step.compare lists at most {MAX_COMPARE_FIELDS} fields.")
    for field_path in step.compare[:]:
        _check_id("A field in step.compare", field_path)
    # Proto enums are open: a newer client can send a value that this release does not know.
    _check_enum_values("strategy", [annotations.strategy], _STRATEGIES)
    _check_enum_values("thinking", [annotations.thinking], _THINKING)
    _check_enum_values("capabilities", annotations.capabilities, _CAPABILITIES)
    _check_enum_values("step.kind", [step.kind], _STEP_CLASSES)
    _check_enum_values("step.mode", [step.mode], _STEP_MODES)


def _check_id(field: str, value: str) -> None:
    if len(value) > MAX_ID_LENGTH:
        raise build_invalid_request_error(f"{field} is longer than {MAX_ID_LENGTH} characters.")
    if "\0" in value:
        raise build_invalid_request_error(f"{field} contains a NUL character.")


def _check_enum_values(field: str, values: Iterable[int], allowed_values: Container[int]) -> None:
    for value in values:
        if value not in allowed_values:
            raise build_invalid_request_error(f"{field} has the unknown value {value}.")
