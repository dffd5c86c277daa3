"""Output that several commands share. Users' text is never read as markup or terminal codes."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from steproute.admin.v1.admin_pb2 import Change


def escape_unprintable(text: object) -> str:
    """Return `text` with control characters, other than newline and tab, as backslash escapes."""
    return "".join(char if char.isprintable() or char in "\n\t" else ascii(char)[1:-1] for char in str(text))


def print_configuration(document: Mapping[str, object]) -> None:
    import yaml

    click.echo(yaml.safe_dump(document, sort_keys=False, default_flow_style=None, width=120), nl=False)


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    lines = [list(headings), *([escape_unprintable("" if cell is None else cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line_index, line in enumerate(lines):
        click.secho("  ".join(map(str.ljust, line, widths, strict=True)).rstrip(), bold=not line_index)


def print_diff(change: Change) -> None:
    """Print the diff of `change`, then its notes."""
    for line in change.diff:
        click.secho(escape_unprintable(line), fg={"+": "green", "-": "red", "~": "yellow"}.get(line[0]))
    for note in change.notes:
        click.echo(escape_unprintable(note))


def print_change(change: Change) -> None:
    """Print the diff of `change`, then the resulting configuration version."""
    print_diff(change)
    outcome = "Saved as version" if change.changed else "Nothing changed; this is version"
    click.echo(f"{outcome} {change.version}.")
