"""Hypothesis strategies for nearly valid bodies, which reach deeper into a decoder than random ones."""

import json

from hypothesis import strategies as st

FORMAT_KEYWORDS = """
type role content text image image_url input_image url source base64 data tool tool_use tool_result thinking
redacted_thinking signature reasoning summary encrypted_content function custom custom_tool_call function_call
function_call_output item_reference name arguments input output format schema json_schema user assistant system
refusal stop stream stream_options store include metadata instructions previous_response_id cache_control
budget_tokens enabled context_management edits steproute run step id kind min_score capabilities fallbacks document
n seed auto
namespace tools
"""

keywords = st.sampled_from(FORMAT_KEYWORDS.split())
json_values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-(2**63), 2**64 - 1)
    | st.floats(allow_nan=False, allow_infinity=False)
    | keywords
    | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keywords, inner, max_size=3),
    max_leaves=5,
)


def iter_containers(value):
    if isinstance(value, dict | list):
        yield value
        for child in value.values() if isinstance(value, dict) else value:
            yield from iter_containers(child)


def list_locations(body):
    """Every (container, key) in a body."""
    return [
        (container, key)
        for container in iter_containers(body)
        for key in (container if isinstance(container, dict) else range(len(container)))
    ]


@st.composite
def mutate_body(draw, sample):
    body = json.loads(json.dumps(sample))
    for _ in range(draw(st.integers(1, 3))):
        container, key = draw(st.sampled_from(list_locations(body)))
        match draw(st.sampled_from(("replace", "remove", "add"))):
            case "remove":
                del container[key]
            case "add" if isinstance(container, dict):
                container[draw(keywords)] = draw(json_values)
            case _:
                container[key] = draw(json_values)
    return body


def build_nested_object(depth):
    value = {}
    for _ in range(depth - 1):
        value = {"a": value}
    return value
