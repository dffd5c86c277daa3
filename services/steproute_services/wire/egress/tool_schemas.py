"""Rewrites of a tool's JSON Schema where providers reject a valid one."""

from typing import Any

from steproute_services.wire.egress.schemas import MAX_DEPTH, iter_subschemas
from steproute_services.wire.json_values import Json, dump_json

COMBINATORS = ("allOf", "anyOf", "oneOf")
# OpenAI and Anthropic require a plain object at the root.
FORBIDDEN_ROOT_KEYWORDS = (*COMBINATORS, "$ref", "enum", "const", "not")
MAX_BRANCHES = 1_000


def has_composite_root(schema: Json) -> bool:
    return not schema.keys().isdisjoint(FORBIDDEN_ROOT_KEYWORDS)


def flatten_root(schema: Json) -> Json:
    """Return an object schema with the properties of every branch, which accepts all that `schema` accepts.

    The removed keywords are quoted in its description, so that the model still knows the valid combinations.
    """
    _move_referenced_branches(schema)
    properties, required = _PropertyMerger(schema).merge_node(schema, MAX_DEPTH)
    removed = {keyword: schema[keyword] for keyword in FORBIDDEN_ROOT_KEYWORDS if keyword in schema}
    flattened = {keyword: value for keyword, value in schema.items() if keyword not in removed}
    description = f"{schema.get('description', '')} The arguments must also match: {dump_json(removed)}".lstrip()
    return flattened | {"type": "object", "properties": properties, "required": required, "description": description}


def add_missing_items(schema: Json) -> None:
    """Give each array in `schema` an `items` keyword, which OpenAI and Gemini require. The meaning is unchanged."""
    for node in iter_subschemas(schema):
        types = node.get("type")
        if types == "array" or (isinstance(types, list) and "array" in types):
            node.setdefault("items", {})


def _move_referenced_branches(schema: Json) -> None:
    """Copy to `$defs` the root's branches that a `$ref` points into, and redirect those references."""
    for node in [*iter_subschemas(schema)]:
        match str(node.get("$ref")).split("/", 3):
            case ["#", keyword, index, *path] if keyword in COMBINATORS:
                schema.setdefault("$defs", {})[f"{keyword}_{index}"] = schema[keyword][int(index)]
                node["$ref"] = "/".join(["#/$defs", f"{keyword}_{index}", *path])


class _PropertyMerger:
    def __init__(self, root: Json) -> None:
        self._root = root
        self._remaining_branches = MAX_BRANCHES

    def merge_node(self, node: object, depth: int) -> tuple[Json, list[str]]:
        """Return the properties of `node` and its branches, and the names that every valid value has."""
        self._remaining_branches -= 1
        if not isinstance(node, dict) or not depth or self._remaining_branches < 0:
            return {}, []
        properties, required = dict(node.get("properties") or {}), list(node.get("required") or ())
        for branch in [*node.get("allOf", ()), *self._resolve_reference(node)]:
            branch_properties, branch_required = self.merge_node(branch, depth - 1)
            properties, required = branch_properties | properties, required + branch_required
        for keyword in ("anyOf", "oneOf"):
            branches = [self.merge_node(branch, depth - 1) for branch in node.get(keyword, ())]
            variants: dict[str, dict[str, Any]] = {}
            for branch_properties, _ in branches:
                for name, variant in branch_properties.items():
                    variants.setdefault(name, {})[dump_json(variant)] = variant
            for name, distinct in variants.items():
                first, *others = distinct.values()
                properties.setdefault(name, {"anyOf": [first, *others]} if others else first)
            if branches:
                required += sorted(set.intersection(*(set(names) for _, names in branches)))
        return properties, list(dict.fromkeys(required))

    def _resolve_reference(self, node: Json) -> list[object]:
        match str(node.get("$ref")).split("/"):
            case ["#", "$defs" | "definitions" as keyword, name]:
                return [self._root.get(keyword, {}).get(name)]
        return []
