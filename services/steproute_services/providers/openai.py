"""OpenAI, and the servers that implement its Chat Completions API."""

from dataclasses import replace

from steproute.adapter.v1.adapter_pb2 import ListedModel
from steproute.common.v1 import conversation_pb2 as pb
from steproute_services.providers.spec import ModelPage, ProviderDefaults, ProviderSpec
from steproute_services.wire.json_values import Json

PATH_BY_FORMAT = {
    pb.WIRE_FORMAT_CHAT: "/chat/completions",
    pb.WIRE_FORMAT_RESPONSES: "/responses",
    pb.WIRE_FORMAT_EMBEDDINGS: "/embeddings",
}
# The fields of vLLM, of OpenRouter and Together, of Groq and of Mistral.
CONTEXT_WINDOW_FIELDS = ("max_model_len", "context_length", "context_window", "max_context_length")
# Together's values of `type` for models that serve neither completions nor embeddings.
OTHER_MODEL_TYPES = ("image", "video", "audio", "transcribe", "moderation", "rerank")


def _parse_model_page(body: Json | list[Json]) -> ModelPage:
    entries = body if isinstance(body, list) else body["data"] or ()
    models = [
        ListedModel(
            upstream_id=entry["id"],
            context_window=next(filter(None, map(entry.get, CONTEXT_WINDOW_FIELDS)), 0),
            embedding="embed" in entry["id"].lower() or entry.get("type") == "embedding",
            retires_on=(entry.get("shutdown_date") or "")[:10],
        )
        for entry in entries
        if entry.get("type") not in OTHER_MODEL_TYPES
    ]
    return ModelPage(models)


COMPATIBLE_SPEC = ProviderSpec(
    formats=(pb.WIRE_FORMAT_CHAT,),
    build_path=lambda wire_format, upstream_id, is_streamed: PATH_BY_FORMAT[wire_format],
    build_auth_headers=lambda credential: {"authorization": f"Bearer {credential}"},
    parse_model_page=_parse_model_page,
)
SPEC = replace(
    COMPATIBLE_SPEC,
    formats=(pb.WIRE_FORMAT_RESPONSES, pb.WIRE_FORMAT_CHAT),
    defaults=ProviderDefaults(
        base_url="https://api.openai.com/v1",
        api_key_variables=("OPENAI_API_KEY",),
        models=("gpt-6-luna", "gpt-6.1-terra", "gpt-6.3-astra"),
        base_url_variable="OPENAI_BASE_URL",
    ),
    maker="openai",
    supports_cache_key=True,
)
