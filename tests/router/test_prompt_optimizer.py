import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from steproute.common.v1 import conversation_pb2 as pb
from steproute_services.router.prompt_optimizer import optimize_prompt

RULE = "Answer in the customer's own language, and never promise a refund that the policy does not allow."


def optimize_text(text):
    return optimize_prompt(pb.Prompt(messages=[pb.Message(role=pb.ROLE_USER, text=text)])).messages[0].text


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Hello    there.   \n\n\n\n\nBye.\n\n", "Hello there.\n\nBye."),
        ("One.  \r\n\r\n\r\nTwo.\r\n", "One.\n\nTwo."),
        ('{\n  "a b":  "c   d",\n  "n": [1.10, 1e2]\n}', '{"a b":"c   d","n":[1.10,1e2]}'),
        (
            'Read this:\n{\n  "id": 7,\n  "tags": [\n    "x"\n  ]\n}\nThanks.',
            'Read this:\n{"id":7,"tags":["x"]}\nThanks.',
        ),
        ('Read this: {\n  "id": 7\n}', 'Read this: {"id":7}'),
        ('Read {"id": 7,   "tags": ["x", "y"]} now.', 'Read {"id":7,"tags":["x","y"]} now.'),
        ('Data:\n```json\n{\n  "id": 7\n}\n```', 'Data:\n```json\n{\n  "id": 7\n}\n```'),
        (f"{RULE}\n\n{RULE}\n\n{RULE}\n\nGo.", f"{RULE}\n\nGo."),
        (f"{RULE}\n\nGo.\n\n{RULE}\n", f"{RULE}\n\nGo.\n\n{RULE}"),
        (
            "Fix   it:\n\n\n\n```py\nx  =  1\n\n\n\ny = 2  \n```\n\n\n\nNow.",
            "Fix it:\n\n```py\nx  =  1\n\n\n\ny = 2  \n```\n\nNow.",
        ),
    ],
)
def test_padding_json_and_repeats_are_shortened(text, expected):
    assert optimize_text(text) == expected


@pytest.mark.parametrize(
    "text",
    [
        "def f():\n    return  1\n\n\ndef g():\n    return 2",
        'config = {\n  "a": 1\n}',
        "Count the spaces in \"a    b\" and 'c    d'.",
        "Why does `x  +  y` fail?",
        "name   qty\napple  3\nfig    12",
        "```\nnever   closed\n\n\n\nstill   code\n\n",
        "````\n```\ninner   fence\n```\nstill   code\n````",
        "yes\n\nyes\n\nyes",
        "- a\n  - nested\n  - nested",
        '{\n  "trailing": "comma",\n}',
        " ",
    ],
)
def test_code_tables_and_quotations_are_unchanged(text):
    assert optimize_text(text) == text


def test_later_repeat_of_long_paragraph_becomes_reference():
    long = f"{RULE} {RULE}"
    messages = [
        pb.Message(role=pb.ROLE_SYSTEM, text=long),
        pb.Message(role=pb.ROLE_USER, text=f"Mind:\n\n{long}\n\nGo."),
    ]

    first, second = optimize_prompt(pb.Prompt(messages=messages)).messages

    assert first.text == long
    assert second.text == f'Mind:\n\n[Repeats the earlier paragraph "{RULE[:40]}..."]\n\nGo.'
    ambiguous = f"{long}\n\n{RULE} Or do.\n\n{long}"
    assert optimize_text(ambiguous) == ambiguous


def test_tool_results_and_assistant_turns_keep_whitespace():
    results = [pb.ToolResult(call_id="1", text="a   b\n\n\n\nc"), pb.ToolResult(call_id="2", text='{ "ok": true }')]
    prompt = pb.Prompt(
        messages=[
            pb.Message(role=pb.ROLE_ASSISTANT, text="I   will look."),
            pb.Message(role=pb.ROLE_TOOL, parts=[pb.Part(tool_result=result) for result in results]),
        ],
        tools=[pb.Tool(name="look", parameters_json='{ "type": "object" }')],
    )
    before = prompt.SerializeToString()

    optimized = optimize_prompt(prompt)

    assert optimized.messages[0].text == "I   will look."
    assert [part.tool_result.text for part in optimized.messages[1].parts] == ["a   b\n\n\n\nc", '{"ok":true}']
    assert optimized.tools[0].parameters_json == '{"type":"object"}'
    assert prompt.SerializeToString() == before


@given(st.recursive(st.text() | st.integers(-(2**63), 2**63), lambda inner: st.dictionaries(st.text(), inner)))
def test_minified_json_has_the_same_value(value):
    json_text = json.dumps([value], indent=2, ensure_ascii=False)

    assert optimize_text(json_text) == json.dumps([value], separators=(",", ":"), ensure_ascii=False)


@settings(max_examples=300)
@given(st.lists(st.sampled_from(["a", " ", "  ", "\n", "\n\n\n", "\r\n", "```", "{", "}", '"', ": ", "1", "\t"])))
def test_only_whitespace_is_removed_without_repeats(fragments):
    text = "".join(fragments)

    optimized = optimize_text(text)

    assert len(optimized) <= len(text)
    assert "".join(optimized.split()) == "".join(text.split())
