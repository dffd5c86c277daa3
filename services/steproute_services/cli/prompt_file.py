"""Reads the prompts for `steproute agents evaluate`. docs/learning.md describes the format."""

import math
from pathlib import Path
from typing import Any

from steproute.common.v1.conversation_pb2 import ROLE_ASSISTANT
from steproute.router.v1.router_pb2 import RouteRequest
from steproute_services.common.json_lines import DataFileError, read_json_lines
from steproute_services.router.http.annotations import apply_body_annotations
from steproute_services.wire.chat.ingress_request import ChatIngress
from steproute_services.wire.ingress.fields import ValidationError

MAX_PROMPTS = 10_000


def read_prompts(path: Path) -> list[RouteRequest]:
    """Return the distinct requests in `path`, in order. Raise `DataFileError`, naming the line, for an invalid one."""
    requests: dict[bytes, RouteRequest] = {}

    def add_request(row: object) -> None:
        request = _decode_request(_build_request_body(row))
        requests.setdefault(request.prompt.SerializeToString(deterministic=True), request)
        if len(requests) > MAX_PROMPTS:
            raise DataFileError(f"{path} has more than the limit of {MAX_PROMPTS:,} distinct prompts.")

    read_json_lines(path, add_request)
    return list(requests.values())


def _build_request_body(row: object) -> dict[str, Any]:
    body = dict(row) if isinstance(row, dict) else {}
    if "messages" in body:
        if "prompt" in body:
            raise ValueError("has both `messages` and `prompt`; remove one")
        return body
    prompt, system = body.pop("prompt", None), body.pop("system", None)
    if not (isinstance(prompt, str) and prompt.strip()):
        raise ValueError("must be an object with `messages`, or with a `prompt` that is non-empty text")
    messages = [{"role": "system", "content": system}] if system else []
    return body | {"messages": [*messages, {"role": "user", "content": prompt}]}


def _decode_request(body: dict[str, Any]) -> RouteRequest:
    annotations = body.pop("steproute", None)
    try:
        request = ChatIngress(body, {}).request
        apply_body_annotations(request, annotations)
    except ValidationError as error:
        raise ValueError(str(error.to_steproute_error())) from None
    if not math.isfinite(request.prompt.temperature + request.prompt.top_p):
        raise ValueError("`temperature` and `top_p` must be finite numbers")
    if features := request.prompt.native.features:
        raise ValueError(f"has {', '.join(features)}, which not every model accepts; remove it")
    if not request.prompt.messages or request.prompt.messages[-1].role == ROLE_ASSISTANT:
        raise ValueError("`messages` must end with the request, not with an assistant's completion")
    return request
