"""Extracts tokenized sentences from the head and tail of a text, and lists each sentence's features."""

import re
from itertools import pairwise

from ahocorasick_rs import BytesAhoCorasick, Implementation

from steproute_services.classification.steps.lexicon import (
    NORMALIZATION_TABLE,
    QUESTION_TOKENS,
    STOP_TOKENS,
    TOKEN_BY_WORD,
    TOKEN_NAMES,
    TRIGGER_TOKENS,
    VERB_TOKENS,
)

_HEAD_CHARS = 800
_TAIL_CHARS = 260
_MAX_LEADING_SENTENCES = 2
_ATTEMPTS = range(10)
_MAX_SENTENCE_WORDS = 20
_MAX_STANDALONE_CHARS = 200
_STOP_TOKENS = frozenset(STOP_TOKENS)
_TRIGGER_VERBS = TRIGGER_TOKENS.intersection(VERB_TOKENS)
_get_token = TOKEN_BY_WORD.get
# A word's first letters are enough to find it, and keep the automaton small enough for the processor's cache.
_TRIGGER_SCANNER = BytesAhoCorasick(
    sorted({(b" %s " % word)[:9] for word, token in TOKEN_BY_WORD.items() if token in TRIGGER_TOKENS}),
    implementation=Implementation.DFA,
)
_INLINE_JSON = re.compile(r'\{"[^\n]*')

# A sentence's context: in a short request with nothing attached, at either end of a longer text, or inside one.
CONTEXTS = ("bare", "edge", "inner")
STANDALONE, EDGE, INNER = range(3)
POSITIONS = ("@first", "@middle", "@last")
_FIRST, _MIDDLE, _LAST = range(3)

Feature = str | tuple[str, str]
Sentence = tuple[int, int, int, list[int]]
"""Its context, its position, the token of its first word, and the tokens of all its known words."""


def _normalize_text(text: str) -> bytes:
    """Return the head and tail of `text`, normalized to one sentence per line.

    Only single bytes are replaced, because searching for two is ten times slower.
    """
    if len(text) > _HEAD_CHARS + _TAIL_CHARS:
        text = f"{text[:_HEAD_CHARS]}q\nq{text[-_TAIL_CHARS:]}"  # a word that was cut must not read as a shorter one
    if "{" in text:
        text = _INLINE_JSON.sub(" { ", text)
    raw = f"\n{text}\n".replace("\u2019", "").encode(errors="replace").replace(b"'", b"")
    return raw.replace(b"?", b" ?\n").replace(b":", b" :\n").replace(b"_", b" _ ").translate(NORMALIZATION_TABLE)


def extract_sentences(text: str) -> list[Sentence]:
    """Return the few sentences of `text` most likely to be instructions, in bounded time.

    Instructions precede or follow their input, so these are the first and last sentences, plus some between them
    that contain a trigger word, unless the text starts with a trigger verb such as "Summarize".
    """
    is_standalone = len(text) < _MAX_STANDALONE_CHARS and "\n" not in text.strip() and ": " not in text
    edge, inner = (STANDALONE, STANDALONE) if is_standalone else (EDGE, INNER)
    normalized = _normalize_text(text)
    sentences: list[Sentence] = []
    start, end = 0, len(normalized) - 1  # the newlines that delimit the unscanned text
    for _ in _ATTEMPTS:
        if start == end:
            return sentences
        line_start, start = start, normalized.index(b"\n", start + 1)
        if start - line_start > 2 and (first := _tokenize_sentence(normalized[line_start:start], edge, _FIRST)):
            sentences.append(first)
            break
    last = None
    for _ in _ATTEMPTS:
        if last or start == end:
            break
        line_end, end = end, normalized.rindex(b"\n", 0, end)
        if line_end - end > 2:
            last = _tokenize_sentence(normalized[end:line_end], edge, _LAST)
    if start < end and not (sentences and sentences[0][2] in _TRIGGER_VERBS):
        between, scanned_to = normalized[start : end + 1], 0
        for _, match_start, _ in _TRIGGER_SCANNER.find_matches_as_indexes(between.replace(b"\n", b" ")):
            if match_start >= scanned_to:
                scanned_to = between.index(b"\n", match_start + 1)
                line = between[between.rindex(b"\n", 0, match_start + 1) : scanned_to]
                if middle := _tokenize_sentence(line, inner, _MIDDLE):
                    sentences.append(middle)
                if len(sentences) > _MAX_LEADING_SENTENCES:
                    break
    if last:
        sentences.append(last)
    return sentences


def _tokenize_sentence(line: bytes, context: int, position: int) -> Sentence | None:
    """Tokenize the start of a normalized `line`. Returns None if it has no known word other than stop words."""
    words = line.split(None, _MAX_SENTENCE_WORDS)
    tokens = [*filter(None, map(_get_token, words))]
    return None if _STOP_TOKENS.issuperset(tokens) else (context, position, _get_token(words[0], 0), tokens)


def extract_text_features(text: str) -> list[list[Feature]]:
    """Return each sentence's features, for training. `StepModel.predict` sums the same ones from lookup tables."""
    sentences = extract_sentences(text)
    return [
        *map(
            _extract_sentence_features,
            sentences,
            [0, *(first_token for _, _, first_token, _ in sentences)],
            strict=False,
        )
    ]


def _extract_sentence_features(sentence: Sentence, previous_first_token: int) -> list[Feature]:
    context, position, first_token, tokens = sentence
    words = [TOKEN_NAMES[token] for token in tokens]
    features: list[Feature] = [
        POSITIONS[position],
        *get_first_token_features(first_token),
        *get_previous_sentence_features(previous_first_token),
    ]
    features += [*words, *pairwise(words), *((f"@{CONTEXTS[context]}", word) for word in words)]
    # Each word is also paired with its governor: the sentence's first verb, or else its question word.
    governor, has_verb = first_token if first_token in QUESTION_TOKENS else 0, False
    for token, word in zip(tokens, words, strict=True):
        if governor:
            features.append((f"!{TOKEN_NAMES[governor]}", word))
        if token in VERB_TOKENS and not has_verb:
            features.append(("!", word))
            governor, has_verb = token, True
    return features


def get_first_token_features(first_token: int) -> list[Feature]:
    return [
        ("^", TOKEN_NAMES[first_token]),
        "@order" if first_token in VERB_TOKENS else "@known" if first_token else "@unknown",
    ]


def get_previous_sentence_features(first_token: int) -> list[Feature]:
    """Return features of the previous sentence's `first_token`, which distinguish an instruction from its input."""
    return [("@after", TOKEN_NAMES[first_token]), *(["@after-order"] if first_token in VERB_TOKENS else [])]
