"""The choice of judge, the equality of completions, and the parsing of grades."""

import json

import pytest

from steproute.admin.v1.config_pb2 import Model
from steproute.common.v1.conversation_pb2 import (
    FINISH_REASON_FILTERED,
    FINISH_REASON_LENGTH,
    FINISH_REASON_TOOL_CALLS,
    ROLE_USER,
    Answer,
    Document,
    Image,
    JsonOutput,
    Message,
    NativeBlock,
    Part,
    Prompt,
    Tool,
    ToolCall,
    ToolResult,
)
from steproute.common.v1.labels_pb2 import TIER_COMPLEX, TIER_MEDIUM, TIER_SIMPLE
from steproute.common.v1.routing_pb2 import Target
from steproute_services.discovery.exploration.judge import (
    InvalidGradesError,
    JudgeRequest,
    has_native_media,
    rank_judges,
)
from steproute_services.discovery.model_pool import PoolModel

COMPLETIONS = {f"model-{number}": json.dumps({"sum": number}) for number in range(12)}


def parse_scores(format_grades):
    prompt = Prompt(messages=[Message(role=ROLE_USER, text="Add 2 and 2, as JSON.")])
    judge_request = JudgeRequest(
        prompt, {model: Answer(parts=[Part(text=text)]) for model, text in COMPLETIONS.items()}
    )
    labelled_texts = json.loads(judge_request.prompt.messages[-1].parts[0].text)["answers"]
    grades = {label: "good" if text == COMPLETIONS["model-4"] else "bad" for label, text in labelled_texts.items()}
    return judge_request.parse_scores(Answer(parts=[Part(text=format_grades(grades))]))


@pytest.mark.parametrize(
    "format_grades",
    [
        json.dumps,
        lambda grades: f"```json\n{json.dumps(grades, indent=2).upper()}\n```",
        lambda grades: f'The right answer is {{"sum": 4}}, so:\n{json.dumps(grades)}\nOnly {{"sum": 4}} is good.',
        lambda grades: f"<think>{json.dumps(dict.fromkeys(grades, 'good'))} No.</think>{json.dumps(grades)}",
        lambda grades: json.dumps({"grades": grades}),
    ],
)
def test_grades_are_parsed_from_surrounding_text(format_grades):
    assert parse_scores(format_grades) == {model: float(model == "model-4") for model in COMPLETIONS}


@pytest.mark.parametrize(
    "format_grades",
    [
        lambda grades: "",
        lambda grades: json.dumps(grades)[:-20],
        lambda grades: json.dumps(dict.fromkeys(grades, "excellent")),
        lambda grades: json.dumps(dict.fromkeys(grades, "flawed")),
    ],
)
def test_response_that_omits_a_grade_or_passes_the_control_is_invalid(format_grades):
    with pytest.raises(InvalidGradesError):
        parse_scores(format_grades)


def build_tool_call(arguments_json):
    tool_call = ToolCall(id=arguments_json, name="add", arguments_json=arguments_json)
    return Answer(parts=[Part(tool_call=tool_call)], finish_reason=FINISH_REASON_TOOL_CALLS)


def build_text(text, **fields):
    return Answer(parts=[Part(text=text)], **fields)


@pytest.mark.parametrize(
    ("is_json", "completions", "expected"),
    [
        (False, [build_text("4"), build_text("4\n")], 1),
        (False, [build_text("4")], None),
        (False, [build_text("Yes"), build_text("yes")], None),
        (False, [build_text(""), build_text(" ")], 0),
        (False, [build_text("4"), build_text("4", finish_reason=FINISH_REASON_LENGTH)], None),
        (False, [build_text("No.", finish_reason=FINISH_REASON_FILTERED)] * 2, 0),
        (False, [build_text('{"a": 1}'), build_text('{"a":1}')], None),
        (True, [build_text('{"a": 1, "b": 2}'), build_text('{"b":2,"a":1}')], 1),
        (True, [build_text(f'{{"a": {10**25}}}'), build_text(f'{{"a": {10**25 + 1}}}')], None),
        (True, [build_text("{")] * 2, 0),
        (False, [build_tool_call('{"a": 1, "b": 2}'), build_tool_call('{"b":2,"a":1}')], 1),
        (False, [build_tool_call('{"a": 1}'), build_tool_call('{"a": true}')], None),
    ],
)
def test_only_equal_completions_have_a_score_without_a_judge(is_json, completions, expected):
    prompt = Prompt(tools=[Tool(name="add")], json_output=JsonOutput() if is_json else None)
    judge_request = JudgeRequest(prompt, {f"model-{index}": entry for index, entry in enumerate(completions)})
    assert judge_request.unanimous_score == expected


@pytest.mark.parametrize("is_tool_result", [False, True])
def test_judge_receives_the_documents_and_images_of_the_prompt(is_tool_result):
    attachments = [Part(document=Document(base64="JVBERi0=", page_count=3)), Part(image=Image(url="https://a.test/b"))]
    parts = [Part(document=Document(text="The total is 41 euros.", name="invoice.txt")), *attachments]
    message = Message(role=ROLE_USER, parts=[Part(tool_result=ToolResult(parts=parts))] if is_tool_result else parts)
    judge_request = JudgeRequest(Prompt(messages=[message]), {"model": build_text("41")})
    text_part, *other_parts = judge_request.prompt.messages[-1].parts
    assert "The total is 41 euros." in json.loads(text_part.text)["request"]
    assert other_parts == attachments
    assert judge_request.needs_vision


@pytest.mark.parametrize(
    ("block", "expected"),
    [
        ({"type": "input_audio", "input_audio": {"data": "AAAA", "format": "wav"}}, True),
        ({"type": "input_file", "file_id": "file-1"}, True),
        ({"type": "document", "source": {"type": "file", "file_id": "file_1"}}, True),
        ({"type": "tool_reference", "tool_name": "search"}, False),
    ],
)
def test_media_that_the_judge_cannot_read_is_detected(block, expected):
    message = Message(role=ROLE_USER, parts=[Part(native_block=NativeBlock(json=json.dumps(block)))])
    assert has_native_media(Prompt(messages=[message])) is expected


def build_pool_model(name, maker, tier, **fields):
    return PoolModel(Model(name=name, maker=maker, tier=tier, **fields), Target(), Target(), "")


FLAGSHIP, MID = build_pool_model("flagship", "north", TIER_COMPLEX), build_pool_model("mid", "north", TIER_MEDIUM)


@pytest.mark.parametrize(
    ("other", "configured_judge", "expected"),
    [
        (build_pool_model("other", "south", TIER_SIMPLE), "", "flagship"),
        (build_pool_model("other", "south", TIER_COMPLEX, quality=0.7), "", "flagship"),
        (build_pool_model("other", "south", TIER_COMPLEX), "", "other"),
        (build_pool_model("other", "south", TIER_COMPLEX), "mid", "mid"),
    ],
)
def test_another_maker_judges_only_if_it_is_as_capable(other, configured_judge, expected):
    assert rank_judges([MID, FLAGSHIP, other], FLAGSHIP, [MID], configured_judge)[0].name == expected
