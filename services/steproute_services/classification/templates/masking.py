"""Replaces the values that a program inserted into a sentence with a placeholder."""

import re

from steproute_services.classification.templates.vocabulary import LABEL_WORDS, ROLE_NOUNS

PLACEHOLDER = "*"

# A quotation, a JSON object, a parenthesis, or a word with a digit or an address character.
_LITERAL = re.compile(r'"[^"]*"?|“[^”]*”?|\{.*|\([^)]*\)?|(?<!\S)[^\s\d@/_]*+[\d@/_]\S*')
# A name that follows one of these phrases need not be capitalized.
_INTRODUCED_NAME = re.compile(
    r" (named|called|(?:name|customer|user) is|helping|assisting|serving|(?:talking|speaking|chatting) (?:to|with))"
    r" (?!(?:an?|the|users|customers|people) )(?:(?! (?:with|on|about|and|to|in|at|from|who) )[^.,;])+"
)
_TOKEN = re.compile(r"\*|[^\W\d_][\w'\u2019-]*")
_PLACEHOLDER_RUN = re.compile(r"\*(?: (?:(?:van|von|der|den|de|da|del|la|di|bin|al|and|of) )*(?:\*|[ap]m\b))+")


def mask_variables(sentence: str) -> str:
    """Return `sentence` in lowercase, with one `PLACEHOLDER` for each run of names, numbers, ids and quotations."""
    tokens = _TOKEN.findall(_INTRODUCED_NAME.sub(r" \1 *", _LITERAL.sub(" * ", sentence)))
    masked_tokens = [
        token.lower()
        if not index or (token.islower() and token.isascii()) or _is_constant(tokens, index)
        else PLACEHOLDER
        for index, token in enumerate(tokens)
    ]
    return _PLACEHOLDER_RUN.sub(PLACEHOLDER, " ".join(masked_tokens))


def _is_constant(tokens: list[str], index: int) -> bool:
    """Return whether the capitalized or non-ASCII `tokens[index]` belongs to the template, and is not a name."""
    token, word = tokens[index], tokens[index].lower()
    if not token.isascii():
        return token == word and (token.islower() or not tokens[0].isascii())
    precedes_role = index + 1 < len(tokens) and tokens[index + 1].lower() in ROLE_NOUNS
    return (
        word in ROLE_NOUNS
        or (word in LABEL_WORDS and (precedes_role or token.isupper()))
        or (index == 3 and tokens[:3] in (["You", "are", "a"], ["You", "are", "an"]) and not precedes_role)
    )
