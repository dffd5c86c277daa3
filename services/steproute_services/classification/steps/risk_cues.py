"""Finds signs of high-risk work in a request that is worded like low-risk work, such as "List what is wrong here"."""

import re
from itertools import product
from string import ascii_letters

from ahocorasick_rs import AhoCorasick

from steproute_services.classification.steps.lexicon import TOKEN_BY_WORD, TOKEN_NAMES
from steproute_services.classification.steps.model import CODER, CRITIC, PLANNER

_MAX_INSTRUCTION_CHARS = 240
_MAX_INLINE_INPUT_CHARS = 60
_MAX_SYNTAX_CHARS = 600

# Comma-separated phrases. A slash separates the alternatives for one word.
_PHRASES = {
    PLANNER: """
        should/shall/do we/i do/go/start/begin/tackle/try/get/handle/approach/take, we/i/they/you/who should/ought,
        what now/next, now/then what, do/comes/goes/happen/happens first/next/before, has/have/needs/need to happen,
        needs/need/still doing, we/i have/need to do, still have/need, left/things/what to do, to get done/there/from,
        go about, way/ways/route/path to/forward/through/out, a way, route/path/approach/steps you/we/i, you would take,
        what/which/right/sensible/best order, in order of, sequence, order of work/attack/operations, game plan,
        where to start/begin, get/take/takes us/me from/to/there, between now, ahead of, in time, on top, moves,
        most urgent, who does what, can wait, cant wait, into pieces/chunks/stages/phases/jobs, day by day,
        week by week, how to get, how we/i get/can/could, line up, before we/i can, it will/would take
    """,
    CODER: """
        runs/run faster/quicker/slowly/nightly, one liner, terminal, command line, something/thing/tool that,
        every/each night/morning/hour/minute, stylesheet, deploy/deploys/deployed/deployment, bundle,
        crash/crashes, loop/loops,
        method/methods/function/functions/script/query/regex/macro/formula/variable/variables, allocating,
        null input/pointer, tables, stack trace, exception, endpoint, in production, memory leak,
        automate/automatically, programmatically, cron, commit, compiles/compile, duplicated/repeated logic/block,
        i can run/paste, returns/throws nothing/null/none/undefined, pattern that, so it runs/works/stops, times out
    """,
    CRITIC: """
        is/whats/went/got/gets/everything/anything wrong, anything/something/whats off/missing, is off, any good,
        good enough, sign off, thumbs, how well/good/close, ready to/for, up to scratch/standard/par,
        hold/holds/stand/stands/stack/stacks/measure/measures/back/backs up, falls/fall/fell short/down,
        lets the reader, slip/slips/flaw/flaws/mistake/mistakes/blunders/holes/gaps,
        inaccuracies/inaccurate/misleading/unsupported/unfaithful/misrepresent/misrepresents/distort/distorts,
        meant/supposed to, i/we asked, was asked, does/did it, did he/she/they get/do/miss, ignores/ignored/overlooks,
        leaves/left/leave out, make/makes/made up, got/get/gets right/it, points off, would you accept/send/ship/trust,
        do/does/did justice, do/does/did the job, compared with/to, against the, weak/weakest/weaker,
        pass/passes muster, is this/it fair/right/accurate/ok/okay/fine/faithful/complete,
        can i/we trust/rely/send/ship, out of ten, your verdict/take/opinion, what you think, doesnt/dont match,
        not match/support/back, contradicts/contradict
    """,
}
_CODE_SYNTAX = re.compile(
    r"\)(?:;\s*(?:\n|\Z|\})| ?\{|:\n| ->)|\w\(\w*\)\)|\s(?:=>|===?|!=|\+=|:=)\s"
    r"|\w = [\[\w]+[(\[ ]\w* ?(?:for|\))"
)
_INPUT_REFERENCE = re.compile(
    r"(?i)\n|: |\b(?:summari[sz]e|summary of|extract|tl;?dr|this|these|that|above|here|attached|conversation|thread"
    r"|mentioned|so far|words)\b"
)
# Lexicon tokens, each of which stands for its synonyms.
_HIGH_RISK_TOPIC_NAMES = """
    evaluate judge rate reflect brutal thoughts quality mistake pass
    refactor implement fix optimize code sql script bug button diff app
    decompose prioritize roadmap subtask ordered
"""
_HIGH_RISK_TOPICS = frozenset(map(TOKEN_NAMES.index, _HIGH_RISK_TOPIC_NAMES.split()))
_NORMALIZATION_TABLE = bytes(byte if chr(byte) in ascii_letters else ord(" ") for byte in range(256)).lower()
_CLASS_BY_PATTERN = {
    f" {' '.join(words)} ": step_class
    for step_class, phrases in _PHRASES.items()
    for phrase in phrases.split(",")
    for words in product(*(word.split("/") for word in phrase.split()))
}
_SCANNER = AhoCorasick(_CLASS_BY_PATTERN, store_patterns=True)


def find_cued_classes(text: str) -> set[str]:
    """Return the high-risk classes that the instruction in `text` has a cue for, or that attached code implies."""
    normalized = _normalize_instruction(_extract_instruction(text))
    matches = _SCANNER.find_matches_as_strings(normalized.decode(), overlapping=True)
    cued_classes = {_CLASS_BY_PATTERN[match] for match in matches}
    head = text[:_MAX_SYNTAX_CHARS]
    # The substring tests are many times faster than the pattern, and prose seldom passes them.
    if "SELECT " in head or (("=" in head or ")" in head) and _CODE_SYNTAX.search(head)):
        cued_classes.add(CODER)
    return cued_classes


def is_transformation_request(text: str, *, has_history: bool) -> bool:
    """Return whether `text` can ask to shorten or search a text: it has an input, and no high-risk topic."""
    has_input = has_history or len(text) > _MAX_INSTRUCTION_CHARS or _INPUT_REFERENCE.search(text)
    tokens = map(TOKEN_BY_WORD.get, _normalize_instruction(_extract_instruction(text)).split())
    return bool(has_input) and _HIGH_RISK_TOPICS.isdisjoint(tokens)


def _normalize_instruction(instruction: str) -> bytes:
    return f" {instruction} ".replace("\u2019", "").encode().translate(_NORMALIZATION_TABLE, b"'")


def _extract_instruction(text: str) -> str:
    """Return the first line of `text` without any long input after a colon, and the last line if it is a question."""
    first_line, newline, _ = text[:_MAX_INSTRUCTION_CHARS].partition("\n")
    before_colon, _, after_colon = first_line.partition(": ")
    instruction = before_colon if len(after_colon) > _MAX_INLINE_INPUT_CHARS and not newline else first_line
    if len(text) > len(instruction) and text.endswith("?"):
        instruction += " . " + text[-_MAX_INSTRUCTION_CHARS:].rpartition("\n")[2]
    return instruction
