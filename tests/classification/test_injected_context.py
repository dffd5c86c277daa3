"""Context that a coding agent injects changes no label, and closes no tool loop."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from steproute.common.v1.annotations_pb2 import Annotations
from steproute.common.v1.conversation_pb2 import ROLE_ASSISTANT, ROLE_SYSTEM, ROLE_TOOL, ROLE_USER, Message, Prompt
from steproute_services.classification.injected_context import strip_injected_context
from steproute_services.classification.labelling import label_by_rules
from steproute_services.classification.sample import build_sample

CONTEXT = "Refactor the Python code, and explain why step by step. " * 200
BLOCKS = {
    "Claude Code": f"<system-reminder>\n{CONTEXT}</system-reminder>\n<ide_selection>{CONTEXT}</ide_selection>",
    "Codex instructions": f"# AGENTS.md instructions for /src\n\n<INSTRUCTIONS>\n{CONTEXT}\n</INSTRUCTIONS>",
    "Codex environment": f"<environment_context>{CONTEXT}</environment_context>",
    "Codex permissions": f"<permissions instructions>{CONTEXT}</permissions instructions>",
    "Cline": f"<environment_details>{CONTEXT}</environment_details>",
    "Cursor": f"<user_info>Linux</user_info><rules>{CONTEXT}</rules>",
    "Copilot": f"<context>{CONTEXT}</context><reminderInstructions>{CONTEXT}</reminderInstructions>",
    "Gemini CLI": f"<session_context>{CONTEXT}</session_context>",
}
GREETING = Message(role=ROLE_USER, text="Good morning!")
TOOL_CALL = Message(role=ROLE_ASSISTANT, parts=[{"tool_call": {"name": "lookup"}}])
TOOL_RESULT = {"tool_result": {"text": "42"}}


def sample_messages(*messages):
    return build_sample(Prompt(messages=messages), Annotations(), streaming=False)


@pytest.mark.parametrize("block", BLOCKS.values(), ids=BLOCKS)
def test_injected_context_changes_no_label_wherever_it_stands(block):
    injected = Message(role=ROLE_USER, text=block)
    for messages in (
        [Message(role=ROLE_USER, text=f"{block}\nGood morning!")],
        [Message(role=ROLE_USER, parts=[{"text": "Good morning!"}, {"text": block}])],
        [injected, GREETING],
        [GREETING, injected],
        [injected, Message(role=ROLE_ASSISTANT, text="Got it."), GREETING],
        [Message(role=ROLE_SYSTEM, text=block), GREETING],
    ):
        sample = sample_messages(*messages)
        assert label_by_rules(sample) == label_by_rules(sample_messages(GREETING))
        assert sample.input_tokens > len(CONTEXT) // 4


@pytest.mark.parametrize(
    "text", ["What is a <system-reminder> for?", "<rules>Be brief.</rules>", "<INSTRUCTIONS>Plan.</INSTRUCTIONS>"]
)
def test_a_users_own_tags_are_kept(text):
    assert strip_injected_context(text) == text


@given(st.text(max_size=40) | st.sampled_from(list(BLOCKS.values())))
def test_tool_loop_is_open_whatever_text_follows_the_result(text):
    tool_message = Message(role=ROLE_TOOL, parts=[TOOL_RESULT])
    for trailing_messages in (
        [Message(role=ROLE_USER, parts=[TOOL_RESULT, {"text": text}])],
        [tool_message, Message(role=ROLE_USER, text=text)],
        [tool_message, Message(role=ROLE_SYSTEM, text=text)],
    ):
        assert sample_messages(GREETING, TOOL_CALL, *trailing_messages).open_tool_loop
    completion = Message(role=ROLE_ASSISTANT, text="Done.")
    next_turn = Message(role=ROLE_USER, text=text)
    assert not sample_messages(GREETING, TOOL_CALL, tool_message, completion, next_turn).open_tool_loop
