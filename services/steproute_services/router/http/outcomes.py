"""`POST /v1/outcomes`."""

from typing import Any

from steproute.common.v1.outcome_pb2 import Outcome
from steproute_services.common.enum_codec import VERDICT, format_suggestion
from steproute_services.common.outcomes import BOOLEAN_FIELDS, ID_FIELDS
from steproute_services.mesh.access import Authenticator
from steproute_services.router.http.requests import authenticate_request, parse_json_body
from steproute_services.router.http.transport.context import HttpContext
from steproute_services.router.pipeline import Pipeline
from steproute_services.wire.ingress.fields import (
    ValidationError,
    check_type,
    pop_enum,
    pop_number,
    pop_optional,
    read_objects,
)
from steproute_services.wire.json_values import Json


async def report_outcomes(authenticator: Authenticator, pipeline: Pipeline, context: HttpContext) -> None:
    caller = authenticate_request(authenticator, context)
    body = parse_json_body(context, await context.read_body())
    try:
        outcomes = (
            read_objects(body, "", _parse_outcome) if type(body) is list else [_parse_outcome(check_type(body, dict))]
        )
    except ValidationError as error:
        raise error.to_steproute_error() from None
    await pipeline.report_outcomes(caller, outcomes)
    context.send_json({"accepted": len(outcomes)})


def _parse_outcome(fields: Json) -> Outcome:
    # A run or step may be named as in annotations, as `"run": {"id": ...}`, and by number.
    for group in ("run", "step"):
        if nested := pop_optional(fields, group, dict):
            fields.setdefault(f"{group}_id", nested.get("id"))
        if type(fields.get(f"{group}_id")) is int:
            fields[f"{group}_id"] = str(fields[f"{group}_id"])
    values: dict[str, Any] = {name: pop_optional(fields, name, str) for name in ID_FIELDS}
    values |= {name: pop_optional(fields, name, bool) for name in BOOLEAN_FIELDS}
    values["score"] = pop_number(fields, "score")
    values["verdict"] = pop_enum(fields, "verdict", VERDICT)
    for unknown_field in fields:
        raise ValidationError(
            f"is not a field of an outcome{format_suggestion(unknown_field, values)}", unknown_field[:80]
        )
    return Outcome(**values)
