"""What happens to each field of the official SDKs' types, from the `fields.toml` in each format's package.

A path joins field names with dots. `[name]` selects the member of a union by its `type`, and `{a,b}` lists
alternatives. `tests/wire/fields` checks every row against the SDKs and the real translation, and renders the manual.
"""

import re
import tomllib
from dataclasses import dataclass
from enum import StrEnum
from importlib.resources import files

ALTERNATIVES_PATTERN = re.compile(r"\{(.*?)\}")
INNER_TAG_PATTERN = re.compile(r"\[\w+\]\.")


class Outcome(StrEnum):
    PASSED = "passed"
    TRANSLATED = "translated"
    CONSUMED = "consumed"
    DROPPED = "dropped"
    IGNORED = "ignored"
    EXCLUDED = "excluded"
    REJECTED = "rejected"


@dataclass(frozen=True, slots=True)
class FieldRow:
    patterns: list[str]
    reason: str
    default_outcome: Outcome
    outcomes: dict[str, Outcome]
    """Exceptions to `default_outcome`, by the name of the format that receives the field."""

    def get_outcome(self, format_name: str) -> Outcome:
        return self.outcomes.get(format_name, self.default_outcome)

    def list_paths(self) -> list[str]:
        return [path for pattern in self.patterns for path in _expand_alternatives(pattern)]


def load_rows(format_name: str, section: str) -> list[FieldRow]:
    """Return the rows in `section` of the table of `format_name`; none if the table has no such section."""
    table = tomllib.loads((files(__package__) / format_name / "fields.toml").read_text(encoding="utf-8"))
    rows = []
    for row in table.get(section, ()):
        outcomes = {name: Outcome(outcome) for name, outcome in row["outcome"].items()}
        rows.append(FieldRow(row["fields"], row["reason"], outcomes.pop("default"), outcomes))
    return rows


def select_reasons(rows: list[FieldRow], outcome: Outcome) -> dict[str, str]:
    """Return the reason by path, for the `rows` whose default outcome is `outcome`, without inner union tags."""
    return {
        INNER_TAG_PATTERN.sub(".", path): row.reason
        for row in rows
        if row.default_outcome == outcome
        for path in row.list_paths()
    }


def _expand_alternatives(pattern: str) -> list[str]:
    if not (match := ALTERNATIVES_PATTERN.search(pattern)):
        return [pattern]
    prefix, suffix = pattern[: match.start()], pattern[match.end() :]
    return [path for name in match[1].split(",") for path in _expand_alternatives(prefix + name.strip() + suffix)]
