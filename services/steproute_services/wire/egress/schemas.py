"""Reduction of JSON Schemas to the subset that each provider can enforce."""

from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from typing import Any

from steproute_services.wire.json_values import Json, dump_json

MAX_DEPTH = 32
SCHEMA_MAP_KEYWORDS = ("properties", "$defs", "definitions")
SCHEMA_LIST_KEYWORDS = ("anyOf", "oneOf", "allOf", "prefixItems")
SUBSCHEMA_KEYWORDS = ("items", "additionalProperties")

_COMMON_KEYWORDS = {
    *SCHEMA_MAP_KEYWORDS,
    *SUBSCHEMA_KEYWORDS,
    "$ref",
    "anyOf",
    "description",
    "enum",
    "required",
    "title",
    "type",
}
_BOUND_KEYWORDS = {"minItems", "maxItems", "minimum", "maximum"}
ANTHROPIC_KEYWORDS = _COMMON_KEYWORDS | {"allOf", "default"}
GEMINI_KEYWORDS = _COMMON_KEYWORDS | _BOUND_KEYWORDS | {"format", "prefixItems", "propertyOrdering"}
OPENAI_UNSUPPORTED_KEYWORDS = {"allOf", "oneOf", "not", "if", "uniqueItems", "patternProperties", "dependentRequired"}
# Dropping one of these would change the output's structure, whereas dropping a bound only loosens it.
STRUCTURAL_KEYWORDS = {"allOf", "not", "if", "patternProperties", "prefixItems", "dependentSchemas"}


class _UnsupportedSchemaError(Exception):
    pass


def adapt_for_anthropic(schema: Json) -> Json | None:
    """Return `schema` in Anthropic's subset, where every object is closed; None if it cannot be expressed there."""
    return _adapt_schema(schema, ANTHROPIC_KEYWORDS, close_objects=True)


def adapt_for_gemini(schema: Json) -> Json | None:
    """Return `schema` in Gemini's subset; None if it cannot be expressed there."""
    adapted = _adapt_schema(schema, GEMINI_KEYWORDS, close_objects=False)
    for node in iter_subschemas(adapted or {}):
        if "$ref" in node:
            for keyword in [name for name in node if not name.startswith("$") and name != "definitions"]:
                del node[keyword]  # Gemini rejects siblings of $ref
    return adapted


def is_openai_strict(schema: Json) -> bool:
    """Return whether OpenAI accepts `schema` in strict mode."""
    return schema.get("type") == "object" and all(map(_is_strict_node, iter_subschemas(schema)))


def iter_subschemas(schema: Json) -> Iterator[Json]:
    """Yield `schema` and every schema nested in it."""
    stack: list[Any] = [schema]
    while stack:
        if isinstance(node := stack.pop(), dict):
            yield node
            for keyword, value in node.items():
                if keyword in SCHEMA_MAP_KEYWORDS and isinstance(value, dict):
                    stack += value.values()
                elif keyword in SCHEMA_LIST_KEYWORDS and isinstance(value, list):
                    stack += value
                elif keyword in SUBSCHEMA_KEYWORDS:
                    stack.append(value)


def count_optional_properties(node: Json) -> int:
    properties, required = node.get("properties"), node.get("required")
    required_names = set(map(str, required)) if isinstance(required, list) else set()
    return len(properties.keys() - required_names) if isinstance(properties, dict) else 0


def _is_strict_node(node: Json) -> bool:
    if not OPENAI_UNSUPPORTED_KEYWORDS.isdisjoint(node) or ("$ref" in node and len(node) > 1):
        return False
    if _has_type(node, "object"):
        return node.get("additionalProperties") is False and not count_optional_properties(node)
    return bool(node.get("items")) or not _has_type(node, "array")


def _has_type(node: Json, name: str) -> bool:
    types = node.get("type")
    return name in types if isinstance(types, list) else types == name


def _adapt_schema(schema: Json, keywords: set[str], close_objects: bool) -> Json | None:
    try:
        return None if _is_recursive(schema) else _restrict_keywords(schema, keywords, close_objects, MAX_DEPTH)
    except _UnsupportedSchemaError:
        return None


def _restrict_keywords(node: object, keywords: set[str], close_objects: bool, depth: int) -> Json:
    """Return a copy of `node` with only `keywords`. Other constraints move into the description."""
    if not isinstance(node, dict) or not depth:
        raise _UnsupportedSchemaError
    restricted: Json = {}
    unsupported: Json = {}
    for keyword, value in node.items():
        if keyword == "oneOf" and "anyOf" not in node:
            keyword = "anyOf"
        elif keyword == "const":
            keyword, value = "enum", [value]
        if keyword not in keywords:
            if keyword in STRUCTURAL_KEYWORDS:
                raise _UnsupportedSchemaError
            if not keyword.startswith("$"):
                unsupported[keyword] = value
        elif keyword in SCHEMA_MAP_KEYWORDS and isinstance(value, dict):
            restricted[keyword] = {
                name: _restrict_keywords(child, keywords, close_objects, depth - 1) for name, child in value.items()
            }
        elif keyword in SCHEMA_LIST_KEYWORDS and isinstance(value, list):
            restricted[keyword] = [_restrict_keywords(child, keywords, close_objects, depth - 1) for child in value]
        elif keyword in SUBSCHEMA_KEYWORDS and not isinstance(value, bool):
            restricted[keyword] = _restrict_keywords(value, keywords, close_objects, depth - 1)
        else:
            restricted[keyword] = value
    if close_objects:
        _close_object(restricted)
    if unsupported:
        restricted["description"] = f"{restricted.get('description', '')} {dump_json(unsupported)}".lstrip()
    return restricted


def _close_object(node: Json) -> None:
    """Forbid additional properties in `node`. Raise if it has no type, or is an object that must stay open."""
    if node.keys().isdisjoint(("type", "anyOf", "allOf", "$ref", "enum")):
        raise _UnsupportedSchemaError
    if _has_type(node, "object"):
        if node.setdefault("additionalProperties", not node.get("properties")) is not False:
            raise _UnsupportedSchemaError
        node.setdefault("properties", {})


def _is_recursive(schema: Json) -> bool:
    definitions = {"#": schema}
    for keyword in ("$defs", "definitions"):
        if isinstance(children := schema.get(keyword), dict):
            definitions |= {f"#/{keyword}/{name}": child for name, child in children.items()}
    references = {
        name: {str(node["$ref"]) for node in iter_subschemas(child) if "$ref" in node}
        for name, child in definitions.items()
    }
    try:
        TopologicalSorter(references).prepare()
    except CycleError:
        return True
    return False
