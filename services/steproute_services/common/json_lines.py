"""Reader for the JSON Lines input files of the `eval` commands."""

import gzip
import json
import zlib
from collections.abc import Callable
from pathlib import Path


class DataFileError(Exception):
    """An input file is unreadable or invalid. The message names the path and, where known, the line."""


def is_gzipped(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def read_json_lines[T](path: Path, parse_row: Callable[[object], T]) -> list[T]:
    """Return `parse_row` of each non-blank line. Raise `DataFileError` if it raises `ValueError` or the file is bad."""
    rows = []
    try:
        with (gzip.open if is_gzipped(path) else open)(path, "rt", encoding="utf-8-sig") as lines:
            for line_number, line in enumerate(lines, start=1):
                try:
                    if line.strip():
                        rows.append(parse_row(json.loads(line)))
                except json.JSONDecodeError as error:
                    cause = f"not valid JSON ({error.msg}). Each line must contain one complete object."
                    raise DataFileError(f"{path}, line {line_number}: {cause}") from None
                except (ValueError, OverflowError, RecursionError) as error:
                    raise DataFileError(f"{path}, line {line_number}: {error}") from None
    except UnicodeDecodeError:
        raise DataFileError(f"{path} is not UTF-8 text. A gzipped file's name must end in .gz.") from None
    except (OSError, EOFError, zlib.error) as error:
        raise DataFileError(f"{path} cannot be read: {error}") from None
    if not rows:
        raise DataFileError(f"{path} has no rows.")
    return rows
