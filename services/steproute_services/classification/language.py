"""Detects a request that is not in English, the only language that the rules and the step classifier read."""

from functools import lru_cache
from string import ascii_letters

from steproute_services.classification.steps.lexicon import TOKEN_BY_WORD, VERB_TOKENS

_HEAD_CHARS = 120
_MIN_UNKNOWN_WORD_COUNT = 3
_MAX_NON_LATIN_SHARE = 0.3

# Function words that are frequent in one group of languages and rare in the other.
_ENGLISH_WORD_LIST = """
    the and of to is are were be been this that these those with for from you your my our their it its what which who
    how why when where please can could would should have has not at by about there they we if or hello hi thanks good
"""
_FOREIGN_WORD_LIST = """
    der die das und ist nicht ein eine einen mit für ich bitte wie warum den dem zu auf von mir mein meine diesen
    le la les des une un est et pour dans que qui avec vous je ce cette du mon ma sur pourquoi quel quelle de
    el los las una por para con del es qué cómo este esta mi en y se il di che per della gli sono questo come
    um uma não com os da em por você het een van voor niet ik deze wat och att är på det og er jag jeg til
    się nie jest na czy jak dla ve bir bu için ile yang dan untuk ini dengan saya của và là cho ja että
"""
_ENGLISH_WORDS = frozenset(_ENGLISH_WORD_LIST.encode().split())
_FOREIGN_WORDS = frozenset(_FOREIGN_WORD_LIST.encode().split())
_SEPARATOR_TABLE = bytes(byte if chr(byte) in ascii_letters or byte > 127 else ord(" ") for byte in range(256))


def is_non_english(text: str) -> bool:
    """Return whether the start of `text` is prose in a language other than English."""
    head = text[:_HEAD_CHARS]
    words = head.lower().encode().translate(_SEPARATOR_TABLE).split()
    english_count, foreign_count = len(_ENGLISH_WORDS.intersection(words)), len(_FOREIGN_WORDS.intersection(words))
    if english_count and TOKEN_BY_WORD.get(words[0], 0) in VERB_TOKENS and english_count > foreign_count:
        return False  # an English instruction, whatever the language of its input
    if not head.isascii():
        letters = [*filter(str.isalpha, head)]
        if sum(letter > "\u024f" for letter in letters) > _MAX_NON_LATIN_SHARE * len(letters):
            return True
    if english_count:
        return foreign_count > english_count + 1
    return foreign_count > 1 or _has_only_unknown_words(head, words)


def _has_only_unknown_words(head: str, words: list[bytes]) -> bool:
    """Return whether `head` has several lowercase words, which names and codes lack, and few known `words`."""
    prose_words = {word for word in head.split()[1:] if word.islower() and word.rstrip(".,?!").isalpha()}
    known_count = sum(len(word) > 2 and word in TOKEN_BY_WORD for word in words)
    return len(prose_words) >= _MIN_UNKNOWN_WORD_COUNT * (known_count * 2 + 1)


is_non_english_cached = lru_cache(1024)(is_non_english)
"""For system prompts, which recur."""
