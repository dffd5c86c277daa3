"""How much a text grows in a tokenizer that applies Unicode normalization (NFKC) first."""

import unicodedata
from functools import cache

from ahocorasick_rs import AhoCorasick, Implementation

# No character above these planes has a decomposition.
_MAX_CODE_POINT = 0x2FFFF
# Bounds the size of a list of matches.
_CHUNK_CHARS = 64 * 1024


def count_added_bytes(text: str) -> int:
    """Return how many bytes NFKC adds to `text`, by a search that is about ten times as fast as normalizing."""
    if text.isascii():
        return 0
    matcher, added_bytes_by_char = _build_matcher()
    chunks = (text[start : start + _CHUNK_CHARS] for start in range(0, len(text), _CHUNK_CHARS))
    return sum(sum(map(added_bytes_by_char.__getitem__, matcher.find_matches_as_strings(chunk))) for chunk in chunks)


@cache
def _build_matcher() -> tuple[AhoCorasick, dict[str, int]]:
    added_bytes_by_char = {
        char: added_bytes
        for char in map(chr, range(_MAX_CODE_POINT + 1))
        if not unicodedata.is_normalized("NFKC", char)
        and (added_bytes := len(unicodedata.normalize("NFKC", char).encode()) - len(char.encode())) > 0
    }
    return AhoCorasick(added_bytes_by_char, implementation=Implementation.DFA), added_bytes_by_char
