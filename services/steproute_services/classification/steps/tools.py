"""Matches a request's words against tool definitions."""

import re
from functools import lru_cache
from itertools import filterfalse, islice
from string import ascii_letters

_MAX_TEXT_CHARS = 400
_MAX_WORDS = 20
_STEM_CHARS = 5
_NORMALIZATION_TABLE = bytes(byte if chr(byte) in ascii_letters + "\n" else 32 for byte in range(256)).lower()

_DEFINITION_MARKERS = (
    '"parameters":',
    "'parameters':",
    '"input_schema":',
    "Parameters:",
    "Args:",
    "Arguments:",
    "args:",
)
_JSON_OR_TAG = re.compile(r"[\[{<]")

_STOP_WORD_LIST = """
    about after all also and any are array been before but can could default description did does don each false for
    from function get give given had has have hello help here hey how integer into its just know let like make more
    name need not now number object one only optional other our out parameters please properties provide really
    required should some specific string sure tell than thank thanks that the their them then there these they think
    this those true type use user using very want was well were what when where which who will with would you your
"""
_STOP_WORDS = frozenset(_STOP_WORD_LIST.encode().split())
# These words request generated prose, unless a tool definition contains them too.
_PROSE_WORDS = frozenset(b"poem haiku limerick story essay joke explain why opinion advice difference".split())
# Words that requests use for common tools, by a stem of the tool's name.
_RELATED_WORDS = {
    "weather": "rain raining snow snowing sunny umbrella hot cold warm windy forecast temperature humid",
    "currenc": "dollars euros pounds yen rupees pesos francs usd eur gbp jpy exchange",
    "calendar": "meeting appointment lunch dinner schedule",
    "event": "meeting appointment lunch dinner schedule calendar",
    "stock": "trading shares ticker",
    "music": "play song album playlist",
    "flight": "fly plane",
    "restaurant": "eat table dinner lunch food sushi pizza italian",
    "search": "find look lookup latest news",
    "alarm": "wake",
    "timer": "minutes seconds countdown",
    "remind": "forget remember",
    "todo": "forget remember remind",
    "direction": "far route drive walk way",
    "distance": "far",
    "message": "tell text ping reply",
    "email": "tell mail reply forward",
    "definition": "mean means meaning define",
    "light": "dark bright dim lamp",
    "price": "cost costs worth much",
    "hotel": "room stay night nights",
    "movie": "film films cinema watch",
    "news": "headlines happening latest",
    "recipe": "cook bake dish",
    "translat": "say french spanish german italian japanese chinese",
    "ride": "cab taxi uber",
    "taxi": "cab ride",
    "balance": "savings checking",
    "track": "parcel package delivery shipment",
    "order": "parcel package delivery refund",
    "thermostat": "heating warmer cooler degrees",
}
_TOOL_STEMS_BY_WORD = {
    word.encode(): [tool.encode() for tool, related in _RELATED_WORDS.items() if word in related.split()]
    for word in " ".join(_RELATED_WORDS.values()).split()
}
_CODING_TOOLS = (b"edit file", b"write file", b"apply patch", b"str replace", b"\nbash ", b"\nedit ", b"\nshell ")
_CODING_TOOL_NAME = re.compile(
    r"""(?<![a-z])(?:bash|shell|terminal|powershell|apply.?(?:patch|diff)|str.?replace|text.?editor|multi.?edit
    |(?:edit|write|create|replace.?in|write.?to).?file|(?:run|exec|execute).?(?:command|cmd|tests?))(?![a-z])""",
    re.VERBOSE,
)


@lru_cache(maxsize=1024)
def has_coding_tool(tool_names: str) -> bool:
    """Return whether one of the space-separated `tool_names` edits files or runs commands."""
    return bool(_CODING_TOOL_NAME.search(tool_names.lower()))


def split_definitions(system: str) -> tuple[str, str]:
    """Split a system prompt into its leading prose and its embedded tool definitions, which may be empty."""
    for marker in _DEFINITION_MARKERS:
        if (marker_index := system.find(marker)) >= 0:
            if marker[0].isalpha():  # the tool's name and description are on the line before
                start = system.rfind("\n", 0, max(system.rfind("\n", 0, marker_index), 0)) + 1
            else:
                start = opening.start() if (opening := _JSON_OR_TAG.search(system, 0, marker_index)) else marker_index
            return system[:start], system[start:]
    return system, ""


def matches_tools(text: str, definitions: str, min_shared_words: int) -> bool:
    """Return whether `definitions` contain at least `min_shared_words` of the content words in `text`.

    Always false for a request for prose, and for a coding agent's tools, whose words appear in every turn.
    """
    normalized_definitions = f"\n{definitions}".encode().translate(_NORMALIZATION_TABLE)
    if any(map(normalized_definitions.__contains__, _CODING_TOOLS)):
        return False
    words = dict.fromkeys(text[:_MAX_TEXT_CHARS].encode().translate(_NORMALIZATION_TABLE).split())
    if not all(map(normalized_definitions.__contains__, _PROSE_WORDS.intersection(words))):
        return False
    shared_count = 0
    for word in islice(filterfalse(_STOP_WORDS.__contains__, words), _MAX_WORDS):
        # Longer words may stand inside a name such as `getWeather`.
        stem = b" " + word if len(word) == 3 else word.removesuffix(b"s")[:_STEM_CHARS]
        if len(word) > 2 and (
            stem in normalized_definitions
            or any(map(normalized_definitions.__contains__, _TOOL_STEMS_BY_WORD.get(word, ())))
        ):
            shared_count += 1
            if shared_count == min_shared_words:
                return True
    return False
