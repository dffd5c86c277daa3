"""Typed readers for a request's JSON. They pop the fields they know, so that the remainder can pass through."""

from collections.abc import Callable
from typing import Any, Self

import orjson

from steproute.common.v1.errors_pb2 import (
    ERROR_REASON_INVALID_REQUEST,
    ERROR_REASON_REQUEST_TOO_LARGE,
    ERROR_REASON_UNSUPPORTED_FEATURE,
)
from steproute_services.common.enum_codec import EnumCodec
from steproute_services.common.errors import SteprouteError
from steproute_services.wire.json_values import Json

MAX_NESTING = 64
MAX_COUNT = 2**31 - 1
_TYPE_NAMES = {str: "a string", bool: "true or false", int: "an integer", list: "a list", dict: "an object"}


class ValidationError(Exception):
    """An invalid field in a request body. Each enclosing reader prepends its segment to `field_path`."""

    reason = ERROR_REASON_INVALID_REQUEST

    def __init__(self, description: str, field_path: str = "") -> None:
        self.description = description
        self.field_path = field_path

    def prepend_path(self, parent_path: str) -> Self:
        self.field_path = (
            f"{parent_path}.{self.field_path}"
            if parent_path and self.field_path[:1] not in ("", "[")
            else parent_path + self.field_path
        )
        return self

    def to_steproute_error(self) -> SteprouteError:
        terminator = "" if self.description.endswith("?") else "."
        return SteprouteError(
            self.reason, f"{self.field_path or 'The body'} {self.description}{terminator}", field_path=self.field_path
        )


class UnsupportedFieldError(ValidationError):
    """A field that is valid in the ingress format, but that no provider can serve through Steproute."""

    reason = ERROR_REASON_UNSUPPORTED_FEATURE


class RequestTooLargeError(ValidationError):
    reason = ERROR_REASON_REQUEST_TOO_LARGE


def check_type[T](value: Any, expected_type: type[T], field_path: str = "") -> T:
    """Return `value` if its type is exactly `expected_type`; otherwise raise `ValidationError` at `field_path`."""
    if type(value) is not expected_type:
        raise ValidationError(
            "is required" if value is None and field_path else f"must be {_TYPE_NAMES[expected_type]}", field_path
        )
    return value


def pop_required[T](fields: Json, name: str, expected_type: type[T]) -> T:
    value = fields.pop(name, None)
    return value if type(value) is expected_type else check_type(value, expected_type, name)


def pop_optional[T](fields: Json, name: str, expected_type: type[T]) -> T | None:
    """Pop `name` and check its type. Return `None` if it is absent or null."""
    value = fields.pop(name, None)
    return value if value is None or type(value) is expected_type else check_type(value, expected_type, name)


def pop_number(fields: Json, name: str) -> float | None:
    value: float | None = fields.pop(name, None)
    if value is not None and type(value) not in (int, float):
        raise ValidationError("must be a number", name)
    return value


def pop_positive_integer(fields: Json, name: str) -> int | None:
    value = pop_number(fields, name)
    if value is None:
        return None
    if not (1 <= value <= MAX_COUNT and value == int(value)):
        raise ValidationError(f"must be an integer from 1 to {MAX_COUNT:,}", name)
    return int(value)


def pop_enum[Value: int](fields: Json, name: str, codec: EnumCodec[Value]) -> Value | None:
    value = fields.pop(name, None)
    return None if value is None else read_at_path(name, parse_enum, value, codec)


def parse_enum[Value: int](name: Any, codec: EnumCodec[Value]) -> Value:
    try:
        return codec.parse(check_type(name, str))
    except ValueError as error:
        raise ValidationError(f"is invalid: {error}") from None


def lookup_choice[T](name: Any, choices: dict[str, T], field_path: str) -> T:
    """Return `choices[name]`, or raise a `ValidationError` that lists the valid names."""
    try:
        return choices[name]
    except KeyError, TypeError:
        raise ValidationError(f"must be one of {', '.join(choices)}", field_path) from None


def read_at_path[T](field_path: str, read: Callable[..., T], *arguments: Any) -> T:
    """Return `read(*arguments)`, prepending `field_path` to any `ValidationError` that it raises."""
    try:
        return read(*arguments)
    except ValidationError as error:
        raise error.prepend_path(field_path) from None


def read_objects[T](values: Any, field_path: str, read: Callable[..., T], *arguments: Any) -> list[T]:
    """Return `read(value, *arguments)` for each object in the list `values`. An error's path includes the index."""
    results: list[T] = []
    check_type(values, list, field_path)
    try:
        for value in values:
            results.append(read(value if type(value) is dict else check_type(value, dict), *arguments))
    except ValidationError as error:
        raise error.prepend_path(f"{field_path}[{len(results)}]") from None
    return results


def serialize_unknown_fields(fields: Json) -> str:
    """Return `fields` as JSON without nulls and empty lists, which clients echo back; "" if nothing remains."""
    non_empty = {name: value for name, value in fields.items() if value is not None and value != []} if fields else None
    return serialize_bounded_json(non_empty) if non_empty else ""


def serialize_bounded_json(value: Json | list[Any], field_path: str = "") -> str:
    """Return free-form `value` as JSON text. Raise `ValidationError` if it nests deeper than `MAX_NESTING`."""
    try:
        encoded = orjson.dumps(value)
    except orjson.JSONEncodeError:  # past orjson's own, deeper limit
        encoded = b""
    if not encoded or (encoded.count(b"{") + encoded.count(b"[") > MAX_NESTING and _exceeds_max_nesting(value)):
        raise ValidationError(f"nests more than {MAX_NESTING} levels deep", field_path)
    return encoded.decode()


def _exceeds_max_nesting(value: Json | list[Any]) -> bool:
    level: list[Any] = [value]
    for _ in range(MAX_NESTING):
        level = [
            child
            for parent in level
            for child in (parent.values() if type(parent) is dict else parent)
            if type(child) is dict or type(child) is list
        ]
        if not level:
            return False
    return True
