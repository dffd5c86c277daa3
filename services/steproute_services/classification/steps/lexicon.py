"""The step classifier's vocabulary: maps words to integer tokens."""

from importlib.resources import files
from string import ascii_letters, digits

_PRESERVED_BYTES = (ascii_letters + "?:`_={}\n").encode()
_REPLACED_BYTES = dict.fromkeys(digits.encode(), ord("0")) | dict.fromkeys(b".!", ord("\n"))
NORMALIZATION_TABLE = bytes(
    byte if byte in _PRESERVED_BYTES else _REPLACED_BYTES.get(byte, ord(" ")) for byte in range(256)
).lower()
"""Lowercases letters, and maps digits to 0, sentence ends to newlines and most other bytes to spaces."""


def _expand_inflections(word: str) -> list[str]:
    stem = word.removesuffix("e")
    return [word + "s", word + "es", word[:-1] + "ies", stem + "ing", word + word[-1] + "ing"]


def _load_lexicon() -> tuple[list[str], dict[bytes, int], dict[str, range], set[int]]:
    """Parse `lexicon.txt` into token names, the token of each word, each section's range and the trigger tokens."""
    names = ["*"]
    base_forms: dict[str, int] = {}
    inflected_forms: dict[str, int] = {}
    sections = {}
    triggers = set()
    for section in files(__package__).joinpath("lexicon.txt").read_text("utf-8").split("\n[")[1:]:
        title, *lines = section.splitlines()
        start = len(names)
        for line in filter(None, lines):
            if line.startswith("! "):
                line = line.removeprefix("! ")
                triggers.add(len(names))
            words = line.removeprefix("=").split()
            base_forms |= dict.fromkeys(words, len(names))
            if not line.startswith("="):
                inflected_forms |= {form: len(names) for word in words for form in _expand_inflections(word)}
            names.append(words[0])
        sections[title.removesuffix("]")] = range(start, len(names))
    tokens = {
        word.encode().translate(NORMALIZATION_TABLE): token for word, token in (inflected_forms | base_forms).items()
    }
    return names, tokens, sections, triggers


# A token is an index into TOKEN_NAMES, and 0 stands for any unknown word.
TOKEN_NAMES, TOKEN_BY_WORD, _SECTIONS, TRIGGER_TOKENS = _load_lexicon()
VERB_TOKENS, QUESTION_TOKENS, STOP_TOKENS = _SECTIONS["verbs"], _SECTIONS["questions"], _SECTIONS["stop words"]
