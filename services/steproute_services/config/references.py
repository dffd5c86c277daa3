"""Team, key and agent names in policy conditions and budget subjects.

A rule with a misspelled name never applies. An unknown name can also be right: its key may be created later, and a
call may name any agent.
"""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache
from typing import NamedTuple

from steproute.admin.v1 import document_pb2 as doc
from steproute_services.config.validation import MAX_NAME_CHARACTERS, create_config_error, format_entry_path

MIN_TYPO_LENGTH = 3
SEPARATORS = re.compile(r"[\s._-]+")
# `worker-1` and `worker-2`, or `team-a` and `team-b`, are a series and not misspellings.
SERIES_SUFFIX = re.compile(r"[\s._-]*\d+|[\s._-][a-z]$")
REMEDIES = {
    "team": "give a key that team first",
    "key": "create that key first",
    "agent": "list it under `agents` first",
}


class Reference(NamedTuple):
    path: str
    kind: str
    name: str


def check_references(workspace: doc.WorkspaceConfig, previous: doc.WorkspaceConfig | None = None) -> list[str]:
    """Return a warning for each unknown team, key or agent name in a policy or budget.

    Raise INVALID_CONFIG for a likely typo of a known name, unless `previous` already has that reference.
    """
    known_names = {
        "team": {key.team for key in workspace.keys},
        "key": {key.name for key in workspace.keys},
        "agent": {key.agent for key in workspace.keys} | {agent.name for agent in workspace.agents},
    }
    get_index = cache(lambda kind: _NearMissIndex(known_names[kind]))
    stored = set(_iterate_references(previous)) if previous else set()
    warnings = []
    for reference in _iterate_references(workspace):
        path, kind, name = reference
        if name in known_names[kind]:
            continue
        message = f"there is no {kind} {name[:80]!r}"
        if (suggestion := get_index(kind).find_near_miss(name)) is None:
            effect = "only calls that name this agent match" if kind == "agent" else "no call matches it yet"
            warnings.append(f"Warning: {path}: {message} in the configuration, so {effect}.")
        elif reference in stored:
            warnings.append(f"Warning: {path}: {message}; did you mean {suggestion!r}?")
        else:
            raise create_config_error(
                path, f"{message}; did you mean {suggestion!r}? If the name is right, {REMEDIES[kind]}."
            )
    return warnings


def list_warnings(workspace: doc.WorkspaceConfig) -> list[str]:
    """Return a warning for each unknown name in a stored workspace, including likely typos."""
    return check_references(workspace, previous=workspace)


def _iterate_references(workspace: doc.WorkspaceConfig) -> Iterator[Reference]:
    path = format_entry_path("workspaces", workspace.name)
    for policy in workspace.policies:
        for kind in REMEDIES:
            for name in filter(None, getattr(policy.when, kind)):
                yield Reference(f"{format_entry_path(f'{path}.policies', policy.name)}.when.{kind}", kind, name)
    for budget in workspace.budgets:
        if budget.subject and (kind := budget.scope.strip().lower()) in REMEDIES:
            yield Reference(f"{format_entry_path(f'{path}.budgets', budget.name)}.subject", kind, budget.subject)


class _NearMissIndex:
    """Finds a name that differs in case, separators or Unicode form, and by at most one typo.

    Two names are one insertion, deletion, substitution or transposition apart if deleting at most one character from
    each, at about the same index, makes them equal. Lookup time is independent of the name count.
    """

    def __init__(self, names: Iterable[str]) -> None:
        self._by_variant: dict[str, list[tuple[int | None, str]]] = defaultdict(list)
        for name in sorted(filter(None, names)):
            for index, variant in _iterate_variants(name):
                self._by_variant[variant].append((index, name))

    def find_near_miss(self, name: str) -> str | None:
        for index, variant in _iterate_variants(name):
            for other_index, other in sorted(self._by_variant.get(variant, ()), key=lambda item: item[0] is not None):
                if index is None and other_index is None:
                    return other
                is_one_edit = index is None or other_index is None or abs(index - other_index) <= 1
                if is_one_edit and len(other) >= MIN_TYPO_LENGTH and _get_stem(name) != _get_stem(other):
                    return other
        return None


def _normalize_name(name: str) -> str:
    return unicodedata.normalize("NFKC", name[:MAX_NAME_CHARACTERS]).casefold()


def _get_stem(name: str) -> str:
    """Return the normalized `name` without series suffixes such as `-2` or `-b`."""
    return SERIES_SUFFIX.sub("", _normalize_name(name))


def _iterate_variants(name: str) -> Iterator[tuple[int | None, str]]:
    """Yield `(None, normalized name)`, then `(index, text)` for each deletion of one character from it."""
    text = SEPARATORS.sub("", _normalize_name(name))
    yield None, text
    for index in range(len(text)):
        yield index, text[:index] + text[index + 1 :]
