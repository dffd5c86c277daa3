import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from steproute.common.v1 import conversation_pb2 as pb
from steproute_services.routing.cascade_agreement import completions_agree

PROMPT = pb.Prompt(tools=[{"name": "find"}, {"name": "save", "parameters_json": '{"required": ["id"]}'}])


def build_text(text):
    return pb.Answer(parts=[{"text": text}], finish_reason=pb.FINISH_REASON_STOP)


def build_calls(*calls):
    parts = [
        {"tool_call": {"id": f"call_{index}", "name": name, "arguments_json": arguments}}
        for index, (name, arguments) in enumerate(calls)
    ]
    return pb.Answer(parts=parts, finish_reason=pb.FINISH_REASON_TOOL_CALLS)


@pytest.mark.parametrize(
    ("first", "second", "compare_fields", "expected"),
    [
        ("**Yes.**", " yes\n", [], True),
        ("-5", "5", [], False),
        (".5", "5", [], False),
        ("x²", "x2", [], False),
        ("...", "...", [], False),
        ("word " * 50, "word " * 50, [], False),
        ("Sorry, no.", "Sorry, no.", [], False),
        ('{"a": 1, "b": [2]}', '```json\n{"b":[2.0],"a":1}\n```', [], True),
        ('{"a": true}', '{"a": 1}', [], False),
        ('{"a": "X"}', '{"a": "x"}', [], False),
        ('{"a": 100000000000000000001}', '{"a": 100000000000000000002}', [], False),
        ('{"a": NaN}', '{"a": NaN}', [], False),
        ("{}", "{}", [], False),
        ('{"a": 1, "b": 1}', '{"a": 1, "b": 2}', ["a", "optional"], True),
        ('{"a": 1, "b": 1}', '{"a": 1, "b": 2}', ["misspelled"], False),
        ('{"a": 1, "b": null}', '{"a": 1}', ["a", "b"], False),
        ('{"rows": [{"a": 1, "b": 1}]}', '{"rows": [{"a": 1, "b": 2}]}', ["rows.a"], True),
        ('{"rows": [{"a": 1}]}', '{"rows": [{"a": 2}]}', ["rows.misspelled"], False),
        pytest.param('{"a":' * 5000 + "1" + "}" * 5000, "{}", [], False, id="deep"),
    ],
)
def test_text_and_json_agreement(first, second, compare_fields, expected):
    assert completions_agree(PROMPT, build_text(first), build_text(second), compare_fields) is expected


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ([("find", '{"a":1,"b":2}'), ("find", "")], [("find", "{}"), ("find", '{"b": 2, "a": 1}')], True),
        ([("find", '{"id":1}')], [("save", '{"id":1}')], False),
        ([("find", "{}")], [("find", "{}"), ("find", "{}")], False),
        ([("save", "{}")], [("save", "{}")], False),
        ([("unknown", "{}")], [("unknown", "{}")], False),
    ],
)
def test_tool_call_agreement(first, second, expected):
    assert completions_agree(PROMPT, build_calls(*first), build_calls(*second)) is expected


JSON_OBJECTS = st.dictionaries(
    st.sampled_from("abc"), st.none() | st.booleans() | st.integers(0, 1) | st.lists(st.integers(0, 1)), min_size=1
)


@given(JSON_OBJECTS, JSON_OBJECTS)
def test_json_agrees_exactly_if_its_canonical_form_is_equal(first, second):
    expected = json.dumps(first, sort_keys=True) == json.dumps(second, sort_keys=True)
    assert (
        completions_agree(PROMPT, build_text(json.dumps(first)), build_text(json.dumps(second, indent=1))) is expected
    )
