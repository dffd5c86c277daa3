"""Annotations over HTTP: the body's `steproute` object and the `x-steproute-*` headers."""

from collections.abc import Callable, Mapping
from typing import Any
from urllib.parse import unquote

from steproute.common.v1.annotations_pb2 import Annotations, StepMode
from steproute.router.v1.router_pb2 import RouteRequest
from steproute_services.common.enum_codec import (
    CAPABILITY,
    STEP_CLASS,
    STRATEGY,
    THINKING,
    EnumCodec,
    format_suggestion,
)
from steproute_services.common.errors import build_invalid_request_error
from steproute_services.router.http.transport.context import HttpContext
from steproute_services.wire.ingress.fields import ValidationError, check_type, parse_enum

HEADER_PREFIX = "x-steproute-"
RFC_8187_PREFIX = "UTF-8''"
TIMEOUT_HEADER = "x-steproute-timeout-ms"
MAX_TIMEOUT_MS = 3_600_000
STEP_MODE = EnumCodec(StepMode)


def _parse_text(value: Any) -> str:
    # Clients often use integers as run and user ids.
    return str(value) if type(value) is int else check_type(value, str)


def _parse_names(value: Any) -> list[str]:
    names = value.split(",") if type(value) is str else check_type(value, list)
    return [stripped for name in names if (stripped := check_type(name, str).strip())]


def _parse_score(value: Any) -> float:
    try:
        score = float(value) if type(value) in (str, int, float) else -1
    except ValueError:
        score = -1
    if not 0 <= score <= 1:
        raise ValidationError("must be a number from 0 to 1")
    return score


def _parse_boolean(value: Any) -> bool:
    return check_type({"true": True, "false": False}.get(value.lower()) if type(value) is str else value, bool)


PARSERS: dict[str, Callable[[Any], Any]] = {
    "agent": _parse_text,
    "user": _parse_text,
    "strategy": lambda value: 0 if _parse_text(value).strip().lower() == "auto" else parse_enum(value, STRATEGY),
    "thinking": lambda value: parse_enum(value, THINKING),
    "capabilities": lambda value: [parse_enum(name, CAPABILITY) for name in _parse_names(value)],
    "fallbacks": _parse_names,
    "optimize": _parse_boolean,
    "run.id": _parse_text,
    "step.id": _parse_text,
    "step.parent": _parse_text,
    "step.kind": lambda value: parse_enum(value, STEP_CLASS),
    "step.mode": lambda value: parse_enum(value, STEP_MODE),
    "step.min_score": _parse_score,
    "step.reviews": _parse_text,
    "step.compare": _parse_names,
}
ANNOTATION_BY_HEADER = {HEADER_PREFIX + name.replace(".", "-").replace("_", "-"): name for name in PARSERS}


def apply_annotations(request: RouteRequest, body_annotations: object, context: HttpContext) -> None:
    """Set `request.annotations`. Precedence: `body_annotations`, then headers, then the format's own fields."""
    raw_values: dict[str, tuple[str, Any]] = {}
    for header in context.scope.headers.keys():  # noqa: SIM118 (granian's own type)
        if header.startswith(HEADER_PREFIX) and header != TIMEOUT_HEADER:
            if header not in ANNOTATION_BY_HEADER:
                raise ValidationError(
                    f"is not a Steproute header{format_suggestion(header, [*ANNOTATION_BY_HEADER, TIMEOUT_HEADER])}",
                    header,
                )
            if header not in context.headers:
                raise ValidationError("must be ASCII; write other text as UTF-8''Jos%C3%A9", header)
            raw_values[ANNOTATION_BY_HEADER[header]] = header, _decode_header(context.headers[header])
    _set_annotations(request, body_annotations, raw_values)


def apply_body_annotations(request: RouteRequest, body_annotations: object) -> None:
    """Set `request.annotations` from a body that came without headers."""
    _set_annotations(request, body_annotations, {})


def _set_annotations(request: RouteRequest, body_annotations: object, raw_values: dict[str, tuple[str, Any]]) -> None:
    if body_annotations is not None:
        _flatten_annotations(body_annotations, "", raw_values)
    for name, (field_path, value) in raw_values.items():
        if value is not None and value != "":
            try:
                _set_annotation(request.annotations, name, PARSERS[name](value))
            except ValidationError as error:
                raise error.prepend_path(field_path) from None


def _decode_header(header: str) -> str:
    """Percent-decode a header value that has the RFC 8187 prefix; return any other value unchanged."""
    return (
        unquote(header[len(RFC_8187_PREFIX) :]) if header[: len(RFC_8187_PREFIX)].upper() == RFC_8187_PREFIX else header
    )


def _flatten_annotations(fields: object, group: str, raw_values: dict[str, tuple[str, Any]]) -> None:
    """Add each annotation in `fields` to `raw_values`, as dotted name -> (field path, value)."""
    if type(fields) is not dict:
        raise ValidationError("must be an object", f"steproute.{group}".rstrip("."))
    for key, value in fields.items():
        name = group + key
        if value is None:
            continue
        if name in ("run", "step"):
            _flatten_annotations(value, f"{name}.", raw_values)
        elif name in PARSERS:
            raw_values[name] = f"steproute.{name}", value
        else:
            raise ValidationError(f"is not an annotation{format_suggestion(name, PARSERS)}", f"steproute.{name[:80]}")


def _set_annotation(annotations: Annotations, name: str, value: Any) -> None:
    group, _, field = name.rpartition(".")
    owner = getattr(annotations, group) if group else annotations
    if type(value) is list:
        getattr(owner, field).extend(value)
    else:
        setattr(owner, field, value)


def parse_timeout_seconds(headers: Mapping[str, str]) -> float | None:
    """Return the `x-steproute-timeout-ms` header in seconds, or `None` if it is absent."""
    value = headers.get(TIMEOUT_HEADER)
    if value is None:
        return None
    if not (value.isdigit() and len(value) < 10 and 0 < int(value) <= MAX_TIMEOUT_MS):
        raise build_invalid_request_error(f"{TIMEOUT_HEADER} must be an integer from 1 to {MAX_TIMEOUT_MS}.")
    return int(value) / 1000
