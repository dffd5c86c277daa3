"""Function definitions for tools that the client runs, but that only one format declares without a JSON Schema."""

from typing import NamedTuple

from steproute_services.wire.json_values import Json, dump_json, try_parse_json_object

GRAMMAR_HEADING = "\n\nThe `input` argument must match this grammar"

# The type of the Responses input item that declares tools, and the flag in `Tool.native_json` of each such tool.
ADDITIONAL_TOOLS = "additional_tools"


class FunctionDefinition(NamedTuple):
    description: str
    parameters_json: str


def _define_function(description: str, required: list[str], **properties: Json) -> FunctionDefinition:
    return FunctionDefinition(
        description, dump_json({"type": "object", "properties": properties, "required": required})
    )


# A custom tool takes free text, which any provider can give as a function's one argument.
CUSTOM_PARAMETERS = dump_json(
    {
        "type": "object",
        "properties": {"input": {"type": "string", "description": "The tool's whole input, as plain text."}},
        "required": ["input"],
        "additionalProperties": False,
    }
)
_STRING: Json = {"type": "string"}
_EDITOR_COMMANDS = ["view", "create", "str_replace", "insert"]
_EDITOR_DESCRIPTION = (
    "`view` shows the file or directory at `path`, optionally the lines in `view_range`. `create` writes `file_text`. "
    "`str_replace` replaces the only occurrence of `old_str` with `new_str`. `insert` adds `insert_text` after "
    "`insert_line`."
)
_EDITOR_PROPERTIES: dict[str, Json] = {
    **dict.fromkeys(("path", "file_text", "old_str", "new_str", "insert_text"), _STRING),
    "insert_line": {"type": "integer"},
    "view_range": {"type": "array", "items": {"type": "integer"}},
}
# By the tool's `type`, without its date.
ANTHROPIC_CLIENT_TOOLS = {
    "bash": _define_function(
        "Runs `command` in a persistent bash session. Set `restart` to start a new session.",
        [],
        command=_STRING,
        restart={"type": "boolean"},
    ),
    "text_editor": _define_function(
        f"Reads and edits text files. {_EDITOR_DESCRIPTION}",
        ["command", "path"],
        command={"type": "string", "enum": _EDITOR_COMMANDS},
        **_EDITOR_PROPERTIES,
    ),
    "memory": _define_function(
        f"Keeps notes between conversations, as files under /memories. {_EDITOR_DESCRIPTION} `delete` removes `path`. "
        "`rename` moves `old_path` to `new_path`.",
        ["command"],
        command={"type": "string", "enum": [*_EDITOR_COMMANDS, "delete", "rename"]},
        old_path=_STRING,
        new_path=_STRING,
        **_EDITOR_PROPERTIES,
    ),
}


def append_grammar(description: str, input_format: Json) -> str:
    """Return a custom tool's `description` with the grammar in `input_format`, for providers that enforce none."""
    if not (definition := input_format.get("definition")):
        return description
    return f"{description}{GRAMMAR_HEADING} ({input_format.get('syntax')}):\n{definition}"


def strip_grammar(description: str) -> str:
    """Undo `append_grammar`, for a provider that receives the grammar itself."""
    return description.partition(GRAMMAR_HEADING)[0]


def extract_custom_input(arguments_json: str) -> str:
    """Return the `input` argument of a custom tool's call, or all the arguments if the model wrote no such string."""
    text = (try_parse_json_object(arguments_json) or {}).get("input")
    return text if type(text) is str else arguments_json
