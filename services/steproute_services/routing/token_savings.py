"""How many fewer tokens than bytes a text is certain to have, with no provider's tokenizer at hand.

It assumes a tokenizer that splits text before each space-prefixed word, makes at most one token of a byte, and:

1. encodes a space and a word of `common_words.txt` in at most one token, plus one for each five letters;
2. never leaves a space and a letter, or a common pair of letters, as two one-character tokens.

Any other text saves nothing, so under these assumptions no input makes the result too high.
"""

import re
from functools import cache
from itertools import filterfalse, repeat
from pathlib import Path

_LETTERS_PER_EXTRA_TOKEN = 5
# Scanning in chunks lets other threads take the interpreter lock. A word that a chunk boundary cuts saves nothing.
_CHUNK_CHARS = 64 * 1024
_WORD = re.compile(r' [A-Za-z][a-z]{0,30}(?=[ \n.,;:!?)"-])')
_COMMON_PAIR = (
    "a[bcdgilmnprstvy]|b[aeilou]|c[aehikloru]|d[aeio]|e[acdelmnprstvx]|f[aefio]|g[aehior]|h[aeio]|i[acdeglmnorstv]|"
    "l[adeilouy]|m[abeiop]|n[acdegiost]|o[cdflmnoprstuvw]|p[aeloprt]|qu|r[adeimnosty]|s[aehiopstu]|t[aehiorstuy]|"
    "u[celmnprst]|v[aei]|w[aehio]| [A-Za-z]"
)
# By assumption 2, one of the three gaps before, within and after a pair is inside a token. Consuming the next letter
# keeps the gaps of two matches disjoint, so each match saves one token.
_MERGED_PAIR = re.compile(f"(?:{_COMMON_PAIR})[a-z]?")


def count_saved_tokens(text: str) -> int:
    savings_by_word = _load_savings_by_word()
    saved_tokens = 0
    for start in range(0, len(text), _CHUNK_CHARS):
        words = _WORD.findall(text, start, start + _CHUNK_CHARS)
        saved_tokens += sum(map(savings_by_word.get, words, repeat(0)))
        saved_tokens += len(_MERGED_PAIR.findall("".join(filterfalse(savings_by_word.__contains__, words))))
    return saved_tokens


@cache
def _load_savings_by_word() -> dict[str, int]:
    words = Path(__file__).with_name("common_words.txt").read_text().split()
    return {f" {word}": len(word) - len(word) // _LETTERS_PER_EXTRA_TOKEN for word in words}
