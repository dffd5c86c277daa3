"""Reads recorded model results for the replay. docs/learning.md describes the format."""

import json
import math
import unicodedata
from collections import defaultdict
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from steproute_services.common.json_lines import DataFileError, is_gzipped, read_json_lines


class _Cell(NamedTuple):
    score: float | None
    cost: float | None = None
    answer: str | None = None
    """The canonical JSON of the recorded answer."""


@dataclass(frozen=True)
class StepResults:
    """One step's rows, by model. A model with no result on a row has None for its score there."""

    name: str
    anchor: str
    scores: dict[str, list[float | None]]
    costs: dict[str, list[float]]
    answers: dict[str, list[int | None]]
    """Equal for the equal answers of one row; None for a result with no answer."""


def read_results(path: Path, anchor: str | None = None) -> list[StepResults]:
    """Read NAME.jsonl[.gz], taking the anchor and any prices from NAME.models.json beside it."""
    anchor, prices = _read_models(path, anchor)
    steps: defaultdict[str, list[dict[str, _Cell]]] = defaultdict(list)
    step_names: dict[str, str] = {}
    for step, cells in read_json_lines(path, partial(_read_row, anchor, prices)):
        steps[step_names.setdefault(_normalize_step_name(step), step)].append(cells)
    max_score = max(cell.score or 0 for rows in steps.values() for row in rows for cell in row.values())
    return [_build_step_results(name, anchor, rows, max(max_score, 1)) for name, rows in steps.items()]


def _normalize_step_name(name: str) -> str:
    """Return `name` without differences in case, whitespace, invisible characters and Unicode form."""
    folded = unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", name).casefold())
    return "".join(character for character in folded if not character.isspace() and character.isprintable())


def _read_models(path: Path, anchor: str | None) -> tuple[str, dict[str, Any]]:
    """Return the anchor and the prices from the NAME.models.json beside `path`. `anchor` overrides the file's."""
    stem = Path(path.stem).stem if is_gzipped(path) else path.stem
    models_path = path.with_name(f"{stem}.models.json")
    if anchor and not models_path.exists():
        return anchor, {}
    try:
        document = _require_object(json.loads(models_path.read_text(encoding="utf-8-sig")), "it")
        prices = _require_object(document.get("models", {}), "`models`")
    except (OSError, ValueError, RecursionError) as error:
        raise DataFileError(f"cannot read {models_path}, which names the anchor (or give --anchor): {error}") from error
    anchor = anchor or document.get("anchor")
    if not isinstance(anchor, str):
        raise DataFileError(f"{models_path} names no `anchor`")
    return anchor, prices


def _read_row(anchor: str, prices: dict[str, Any], value: object) -> tuple[str, dict[str, _Cell]]:
    row = _require_object(value, "the row")
    if not isinstance(row.get("step"), str | int):
        raise ValueError("`step` must be a name")
    results = _require_object(row.get("results"), "`results`")
    cells = {name: _read_cell(name, cell, prices.get(name)) for name, cell in results.items() if cell is not None}
    if anchor not in cells:
        raise ValueError(f"no result for the anchor, {anchor}")
    return str(row["step"]), cells


def _read_cell(model: str, value: object, price: object) -> _Cell:
    cell = _require_object(value, f"the result of {model}")
    score = _require_non_negative(cell, "score", model)
    answer = None if cell.get("answer") in (None, "") else json.dumps(cell["answer"], sort_keys=True)
    return _Cell(score, _read_cost(model, cell, price), answer)


def _read_cost(model: str, cell: dict[str, Any], price: object) -> float | None:
    if cell.get("cost_usd") is not None:
        return _require_non_negative(cell, "cost_usd", model)
    if not isinstance(price, dict) or None in (cell.get("input_tokens"), cell.get("output_tokens")):
        return None
    return sum(
        _require_non_negative(cell, f"{side}_tokens", model)
        * _require_non_negative(price, f"{side}_usd_per_mtok", model)
        / 1e6
        for side in ("input", "output")
    )


def _require_object(value: object, description: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise ValueError(f"{description} must be a JSON object")
    return value


def _require_non_negative(fields: dict[str, Any], name: str, model: str) -> float:
    value = fields.get(name)
    if not isinstance(value, int | float) or not 0 <= value < math.inf:
        raise ValueError(f"`{name}` of {model} must be a number, zero or more")
    return float(value)


def _build_step_results(name: str, anchor: str, rows: list[dict[str, _Cell]], score_scale: float) -> StepResults:
    """Transpose `rows` into lists by model, dividing scores by `score_scale`. A missing cost is the model's mean."""
    step = StepResults(name, anchor, {}, {}, {})
    answer_ids: dict[str, int] = {}
    for model in sorted({model for row in rows for model in row}):
        cells = [row.get(model, _Cell(None)) for row in rows]
        known_costs = [cell.cost for cell in cells if cell.cost is not None]
        if not known_costs or (model == anchor and not any(known_costs)):
            raise DataFileError(f"step {name}: no row gives a cost for {model}")
        mean_cost = fmean(known_costs)
        step.scores[model] = [cell.score and cell.score / score_scale for cell in cells]
        step.costs[model] = [mean_cost if cell.cost is None else cell.cost for cell in cells]
        step.answers[model] = [
            None if cell.answer is None else answer_ids.setdefault(cell.answer, len(answer_ids)) for cell in cells
        ]
    return step
