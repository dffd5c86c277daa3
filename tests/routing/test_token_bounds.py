"""The close count of input tokens."""

import base64
import random
import re
import string
import unicodedata
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from steproute.common.v1.conversation_pb2 import ROLE_TOOL, ROLE_USER, Message, Part, Prompt, ToolResult
from steproute_services.routing import token_savings
from steproute_services.routing.cost_limits import compute_input_token_bound
from steproute_services.routing.token_bounds import compute_tight_token_bound
from steproute_services.routing.token_savings import count_saved_tokens

COMMON_WORDS = set(Path(token_savings.__file__).with_name("common_words.txt").read_text().split())
ENGLISH = "The committee met on Tuesday to review the budget, and agreed that the plan should be sent to the board. "
RANDOM = random.Random(1)


def build_prompt(text):
    return Prompt(messages=[Message(role=ROLE_USER, text=text)])


def count_max_tokens(text):
    """The most tokens that a tokenizer can make within the stated assumptions, if it merges every letter pair."""
    token_count = 0
    for piece in re.findall(r" ?[A-Za-z]+|.", text, re.DOTALL):
        if piece[0] == " " and piece[1:] in COMMON_WORDS:
            token_count += 1 + len(piece[1:]) // 5
        elif re.fullmatch(" [A-Za-z]+", piece):
            # Tokens of one and two characters alternate.
            token_count += (2 * len(piece) + 1) // 3
        else:
            token_count += len(piece.encode())
    return token_count


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (" the ", 3),
        (" should.", 5),
        (" Then,", 2),
        (" qzxj ", 1),
        (" the", 0),
        ("the ", 0),
        (" theé ", 0),
        (" the's ", 0),
    ],
)
def test_only_complete_words_save_tokens(text, expected):
    assert count_saved_tokens(text) == expected


@pytest.mark.parametrize(
    "text",
    [
        base64.b64encode(RANDOM.randbytes(3000)).decode(),
        "".join(RANDOM.choices(string.ascii_lowercase, k=3000)),
        "".join(RANDOM.choices(string.digits + " ", k=3000)),
        "漢字 かな 한글 " * 300,
        "🙂 🧑‍🚀 " * 300,
    ],
    ids=["base64", "letters", "digits", "cjk", "emoji"],
)
def test_text_without_words_counts_one_token_a_byte(text):
    assert compute_tight_token_bound(build_prompt(text)) > len(text.encode())


@given(st.lists(st.sampled_from([" ", " the", " should", "in", "er", "T", "q", ".", "'", "\n", "é", "7"])).map("".join))
def test_the_bound_covers_the_least_efficient_tokenizer(text):
    assert len(text.encode()) - count_saved_tokens(text) >= count_max_tokens(text)


def test_english_counts_about_half_its_bytes_in_messages_and_tool_results():
    text = ENGLISH * 2000
    tool_message = Message(role=ROLE_TOOL, parts=[Part(tool_result=ToolResult(text=text))])

    for prompt in (build_prompt(text), Prompt(messages=[tool_message])):
        assert 0.35 * len(text) < compute_tight_token_bound(prompt) < 0.55 * len(text)


def test_the_bound_covers_expansion_by_unicode_normalization():
    text = "\N{ARABIC LIGATURE SALLALLAHOU ALAYHE WASALLAM}" * 1000

    assert compute_input_token_bound(build_prompt(text)) > len(unicodedata.normalize("NFKC", text).encode()) == 33_000
