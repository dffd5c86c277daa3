"""`GET /v1/models`: the valid values of `model`, in a format that both OpenAI's and Anthropic's SDKs parse."""

from steproute.common.v1.errors_pb2 import ERROR_REASON_UNKNOWN_MODEL
from steproute_services.common.enum_codec import format_suggestion
from steproute_services.common.errors import SteprouteError
from steproute_services.common.model_selector import ALIAS_PREFIX, BUILT_IN_ALIASES
from steproute_services.common.snapshot import WorkspaceView
from steproute_services.mesh.access import Authenticator
from steproute_services.router.http.requests import authenticate_request
from steproute_services.router.http.transport.context import HttpContext
from steproute_services.wire.json_values import Json


async def list_models(authenticator: Authenticator, context: HttpContext) -> None:
    models = _get_caller_models(authenticator, context)
    ids = list(models)
    context.send_json(
        {"object": "list", "data": list(models.values()), "has_more": False, "first_id": ids[0], "last_id": ids[-1]}
    )


async def get_model(authenticator: Authenticator, context: HttpContext) -> None:
    models, name = _get_caller_models(authenticator, context), context.path.removeprefix("/v1/models/")
    if name not in models:
        message = f"There is no model {name[:80]!r}{format_suggestion(name, models) or '.'}"
        raise SteprouteError(ERROR_REASON_UNKNOWN_MODEL, message)
    context.send_json(models[name])


def _get_caller_models(authenticator: Authenticator, context: HttpContext) -> dict[str, Json]:
    view = authenticate_request(authenticator, context).workspace
    assert view is not None
    return view.get_derived(_build_model_entries)


def _build_model_entries(view: WorkspaceView) -> dict[str, Json]:
    aliases = [ALIAS_PREFIX + alias for alias in (*BUILT_IN_ALIASES, *sorted(view.config.aliases))]
    owners = dict.fromkeys(["auto", "discover", *aliases], "steproute")
    owners |= {model.name: model.provider for model in view.config.models if model.enabled}
    return {
        name: {
            "id": name,
            "object": "model",
            "created": 0,
            "owned_by": owner,
            "type": "model",
            "display_name": name,
            "created_at": "1970-01-01T00:00:00Z",
        }
        for name, owner in owners.items()
    }
