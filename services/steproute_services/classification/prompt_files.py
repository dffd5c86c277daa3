"""Reads files of labelled prompts, for evaluation and training."""

import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from steproute.classifier.v1.classifier_pb2 import Sample
from steproute.common.v1.annotations_pb2 import Annotations
from steproute.common.v1.conversation_pb2 import ROLE_SYSTEM, ROLE_USER, Message, Prompt, Tool
from steproute_services.classification.sample import build_sample
from steproute_services.classification.steps.model import NONE
from steproute_services.common.enum_codec import STEP_CLASS, TASK_TYPE
from steproute_services.common.json_lines import read_json_lines


@dataclass(frozen=True)
class LabelledPrompt:
    prompt: Prompt
    step_class: str
    task_type: int
    """0 if unknown."""
    source: str
    group: str

    def to_sample(self) -> Sample:
        return build_sample(self.prompt, Annotations(), streaming=False)


def read_prompts(path: Path) -> list[LabelledPrompt]:
    """Read a JSON lines file, or raise `DataFileError`. A row with no `group` gets a unique one."""
    prompts = read_json_lines(path, _parse_row)
    return [prompt if prompt.group else replace(prompt, group=f"row {number}") for number, prompt in enumerate(prompts)]


def _parse_row(row: object) -> LabelledPrompt:
    if isinstance(row, dict):
        row = {key.strip().lower(): value for key, value in row.items()}
    if not isinstance(row, dict) or row.get("text") is None or "step_class" not in row:
        raise ValueError("a row must be an object with `text` and `step_class`.")
    messages = [Message(role=ROLE_SYSTEM, text=system)] if (system := _get_string(row, "system")) else []
    messages.append(Message(role=ROLE_USER, text=_get_string(row, "text")))
    step_class = _get_string(row, "step_class").strip().lower().replace("summarizer", "summariser") or NONE
    task_type = _get_string(row, "task_type").strip()
    return LabelledPrompt(
        Prompt(messages=messages, tools=_parse_tools(row.get("tools") or [])),
        NONE if step_class == NONE else str(STEP_CLASS.names[STEP_CLASS.parse(step_class)]),
        TASK_TYPE.parse(task_type) if task_type else 0,
        _get_string(row, "source"),
        _get_string(row, "group"),
    )


def _parse_tools(tools: object) -> list[Tool]:
    """Parse tool definitions in OpenAI's format, with or without its `function` wrapper, or in Anthropic's."""
    functions = (
        [tool.get("function", tool) if isinstance(tool, dict) else None for tool in tools]
        if isinstance(tools, list)
        else [None]
    )
    parsed = []
    for function in functions:
        if not isinstance(function, dict):
            raise ValueError("`tools` must be a list of objects.")
        parameters = function.get("parameters") or function.get("input_schema") or {}
        schema = json.dumps(parameters, separators=(",", ":"), ensure_ascii=False)
        parsed.append(
            Tool(
                name=_get_string(function, "name"),
                description=_get_string(function, "description"),
                parameters_json=schema,
            )
        )
    return parsed


def _get_string(row: dict[str, Any], key: str) -> str:
    """Return `row[key]`, or "" if it is missing or null. Raises `ValueError` for a value that is not a string."""
    value = row.get(key)
    if not isinstance(value, str | None):
        raise ValueError(f"`{key}` must be a string.")
    return value or ""
