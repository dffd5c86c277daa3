"""The file format of `agents evaluate`."""

import json

import pytest

from steproute_services.cli.prompt_file import read_prompts
from steproute_services.common.json_lines import DataFileError

SHORT_ROW = {"prompt": "Où est le café ?", "system": "Be brief."}
MESSAGES = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Où est le café ?"}]


def test_both_row_forms_are_one_prompt_in_a_file_saved_on_windows(tmp_path):
    lines = [json.dumps(SHORT_ROW, ensure_ascii=False), "", json.dumps({"messages": MESSAGES})]
    (path := tmp_path / "prompts.jsonl").write_bytes("\r\n".join(lines).encode("utf-8-sig"))
    (request,) = read_prompts(path)
    assert [message.text for message in request.prompt.messages] == ["Be brief.", "Où est le café ?"]


def test_model_and_annotations_are_read(tmp_path):
    row = SHORT_ROW | {"model": "cap:private", "steproute": {"step": {"min_score": 0.99}}}
    (path := tmp_path / "prompts.jsonl").write_text(json.dumps(row))
    (request,) = read_prompts(path)
    assert (request.model, request.annotations.step.min_score) == ("cap:private", 0.99)


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("Hello", "must be an object"),
        ({"prompt": " "}, "non-empty text"),
        ({"prompt": "Hello", "messages": MESSAGES}, "both"),
        ({"prompt": "Hello", "expected": "Hi"}, "expected"),
        ({"prompt": "Hello", "temperature": float("nan")}, "finite"),
        ({"prompt": "\ud800"}, "surrogate"),
        ({"messages": [{"role": "robot", "content": "Hello"}]}, "role"),
        ({"messages": [*MESSAGES, {"role": "assistant", "content": "Ici."}]}, "assistant"),
        ({"prompt": "Hello", "steproute": {"thinkng": "low"}}, "thinkng"),
    ],
)
def test_invalid_row_is_rejected_by_line(tmp_path, row, cause):
    (path := tmp_path / "prompts.jsonl").write_text(f"{json.dumps(SHORT_ROW)}\n\n{json.dumps(row)}\n")
    with pytest.raises(DataFileError, match=f"line 3: .*{cause}"):
        read_prompts(path)
