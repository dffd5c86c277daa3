"""Detects a message that only tells the model to continue."""

import re

_MAX_CHARS = 80
_WORD_PATTERN = re.compile(r"\w+(?:'\w+)?")
_CONFIRMATION_WORDS = """
    yes yeah yep yup y ok okay k sure alright right fine good great perfect correct agreed confirm confirmed approve
    approved lgtm continue proceed resume go going carry next more do again retry finish please
"""
_FILLER_WORDS = """
    on ahead with it that this the rest one keep try and then now so all just for sounds looks to me i is let's lets
    that's thats thanks thank you can step from where left off
"""
_CONFIRMATIONS = frozenset(_CONFIRMATION_WORDS.split())
_VOCABULARY = _CONFIRMATIONS.union(_FILLER_WORDS.split())


def is_follow_up(text: str) -> bool:
    """Return whether `text` only confirms or continues, such as "yes, go on", with no request of its own."""
    if len(text) > _MAX_CHARS:
        return False
    words = _WORD_PATTERN.findall(text.lower().replace("\u2019", "'"))
    return _VOCABULARY.issuperset(words) and not _CONFIRMATIONS.isdisjoint(words)
