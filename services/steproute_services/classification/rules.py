"""Keyword rules for task type and complexity, and the tier and thinking level derived from them."""

import re
from itertools import product
from string import ascii_letters, digits

from ahocorasick_rs import AhoCorasick, Implementation

from steproute.common.v1 import labels_pb2 as pb
from steproute_services.common.labels import HIGH_RISK

# Earlier rows take precedence. A word ending in `~` also matches its plain inflections.
_TASK_KEYWORDS = {
    pb.TASK_TYPE_SUMMARIZATION: "summarize~, summarise~, summary~, tl . dr, tldr",
    pb.TASK_TYPE_EXTRACTION: "extract~, parse~, pull~ out, as json, to json, json object~",
    pb.TASK_TYPE_CLASSIFICATION: "classify~, categorize~, categorise~, which category~, "
    "label~ this, label~ these, label~ each, sentiment~",
    pb.TASK_TYPE_CODE: "code~, function~, class~, bug~, refactor~, debug~, compile~, regex~, "
    "python, javascript, typescript, sql",
    pb.TASK_TYPE_TRANSLATION: "translate~, translation~",
    pb.TASK_TYPE_REASONING: "why, prove~, proven, derive~, step by step, reason~ through",
}
_DEMANDING_KEYWORDS = (
    "explain~ why, prove~, proven, derive~, analyse~, analyze~, compare~, step by step, multi step, multistep"
)
_ROLE_KEYWORDS = "user ., assistant ."
_ROLE_LINE = re.compile(r"\n[ \t]*(?:user|assistant):", re.IGNORECASE)

_MAX_SHORT_TOKENS = 200
_MAX_MEDIUM_TOKENS = 2000


def _expand_keywords(keywords: str) -> frozenset[str]:
    """Return every form that the comma-separated `keywords` can take in normalized text."""
    phrases = [product(*map(_expand_inflections, keyword.split())) for keyword in keywords.split(",")]
    return frozenset(f" {(' ' * gap).join(words)} " for forms in phrases for words in forms for gap in (1, 2, 3))


def _expand_inflections(word: str) -> list[str]:
    """Return the inflections of a word that ends in `~`, and any other word unchanged."""
    if not word.endswith("~"):
        return [word]
    word = word.removesuffix("~")
    if word.endswith("y"):
        return [word, word + "ing", word[:-1] + "ies", word[:-1] + "ied"]
    stems = [word[:-1]] if word.endswith("e") else [word, word + word[-1]]
    return [word, word + "s", *(stem + ending for stem in stems for ending in ("es", "ed", "ing"))]


def _normalize_byte(byte: int) -> int:
    """Map a UTF-8 byte to a word character, "." for punctuation, or a space."""
    if chr(byte) in ascii_letters + digits + "_":
        return byte
    if chr(byte) in ".,:;!?":
        return ord(".")
    # An accented Latin letter stays part of its word. Other scripts and typographic marks end a word.
    return ord("_") if 0xC3 <= byte <= 0xC9 else ord(" ")


_NORMALIZATION_TABLE = bytes(map(_normalize_byte, range(256))).lower()
_UTF8_CONTINUATIONS = bytes(range(0x80, 0xC0))
_TASK_PATTERNS = {task_type: _expand_keywords(cues) for task_type, cues in _TASK_KEYWORDS.items()}
_DEMANDING_PATTERNS = _expand_keywords(_DEMANDING_KEYWORDS)
_ROLE_PATTERNS = _expand_keywords(_ROLE_KEYWORDS)
_SCANNER = AhoCorasick(
    sorted(_DEMANDING_PATTERNS.union(_ROLE_PATTERNS, *_TASK_PATTERNS.values())),
    store_patterns=True,
    implementation=Implementation.DFA,
)


def classify_task(text: str, turn_count: int) -> tuple[pb.TaskType.ValueType, bool]:
    """Return the task type of the user message `text`, and whether it has a keyword that adds 1 to complexity.

    `turn_count` is the number of user and assistant messages.
    """
    normalized = (
        f" {text} ".encode().translate(_NORMALIZATION_TABLE, _UTF8_CONTINUATIONS).replace(b".", b" . ").decode()
    )
    matches = set(_SCANNER.find_matches_as_strings(normalized, overlapping=True))
    is_demanding = not matches.isdisjoint(_DEMANDING_PATTERNS)
    for task_type, patterns in _TASK_PATTERNS.items() if matches else ():
        if not matches.isdisjoint(patterns):
            return task_type, is_demanding
    is_chat = turn_count >= 2 or (not matches.isdisjoint(_ROLE_PATTERNS) and len(_ROLE_LINE.split("\n" + text, 2)) > 2)
    return pb.TASK_TYPE_CHAT if is_chat else pb.TASK_TYPE_GENERATION, is_demanding


def compute_complexity(tokens: int, is_demanding: bool) -> int:
    """Return a complexity from 1 to 5: 1, 3 or 4 by prompt length, plus 1 if `is_demanding`."""
    return (1 if tokens <= _MAX_SHORT_TOKENS else 3 if tokens <= _MAX_MEDIUM_TOKENS else 4) + is_demanding


def compute_rule_tier(
    task_type: pb.TaskType.ValueType, step_class: pb.StepClass.ValueType, *, has_tools: bool, is_non_english: bool
) -> pb.Tier.ValueType:
    """Return the tier for the kind of work. Prompt length is no input, because it does not predict difficulty."""
    if step_class == pb.STEP_CLASS_CODER and has_tools:
        return pb.TIER_COMPLEX
    return pb.TIER_MEDIUM if is_non_english else _get_min_tier(task_type, step_class)


def compute_llm_tier(
    complexity: int, task_type: pb.TaskType.ValueType, step_class: pb.StepClass.ValueType
) -> pb.Tier.ValueType:
    """Return the tier for the classifier model's `complexity`."""
    if complexity >= 4:
        return pb.TIER_COMPLEX
    return pb.TIER_MEDIUM if complexity == 3 else _get_min_tier(task_type, step_class)


def _get_min_tier(task_type: pb.TaskType.ValueType, step_class: pb.StepClass.ValueType) -> pb.Tier.ValueType:
    return pb.TIER_MEDIUM if step_class in HIGH_RISK or task_type == pb.TASK_TYPE_REASONING else pb.TIER_SIMPLE


def suggest_thinking(
    task_type: pb.TaskType.ValueType, step_class: pb.StepClass.ValueType, is_demanding: bool
) -> pb.Thinking.ValueType:
    """Return the thinking level for `thinking: auto`. It depends on the task, never on the prompt's length."""
    if step_class == pb.STEP_CLASS_PLANNER:
        return pb.THINKING_HIGH
    if step_class == pb.STEP_CLASS_TOOL_ARG_FORMATTER:
        return pb.THINKING_NONE
    if step_class in (pb.STEP_CLASS_SUMMARISER, pb.STEP_CLASS_EXTRACTOR):
        return pb.THINKING_LOW if is_demanding else pb.THINKING_NONE
    if step_class in HIGH_RISK or task_type in (pb.TASK_TYPE_REASONING, pb.TASK_TYPE_CODE):
        return pb.THINKING_HIGH if is_demanding else pb.THINKING_MEDIUM
    if task_type in (pb.TASK_TYPE_GENERATION, pb.TASK_TYPE_CHAT, pb.TASK_TYPE_OTHER):
        return pb.THINKING_MEDIUM if is_demanding else pb.THINKING_LOW
    return pb.THINKING_LOW if is_demanding else pb.THINKING_NONE
