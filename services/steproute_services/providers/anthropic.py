"""Anthropic's API."""

from steproute.adapter.v1.adapter_pb2 import ListedModel
from steproute.common.v1 import labels_pb2 as labels
from steproute.common.v1.conversation_pb2 import WIRE_FORMAT_MESSAGES
from steproute_services.providers.spec import ModelPage, ProviderDefaults, ProviderSpec
from steproute_services.wire.json_values import Json

# The later version rejects a temperature on every model.
API_VERSION = "2023-06-01"


def _parse_model_page(body: Json) -> ModelPage:
    models = [
        ListedModel(
            upstream_id=entry["id"],
            context_window=entry.get("max_input_tokens"),
            max_output_tokens=entry.get("max_tokens"),
            capabilities=_parse_capabilities(entry.get("capabilities")),
            retires_on=(entry.get("retires_at") or "")[:10],
        )
        for entry in body["data"]
    ]
    return ModelPage(models, {"after_id": body["last_id"]} if body.get("has_more") else None)


def _parse_capabilities(capabilities: Json | None) -> list[labels.Capability.ValueType]:
    if not capabilities:
        return []
    vision = [labels.CAPABILITY_VISION] if (capabilities.get("image_input") or {}).get("supported") else []
    return [*vision, labels.CAPABILITY_JSON_MODE, labels.CAPABILITY_TOOLS, labels.CAPABILITY_STREAMING]


SPEC = ProviderSpec(
    formats=(WIRE_FORMAT_MESSAGES,),
    build_path=lambda wire_format, upstream_id, is_streamed: "/messages",
    build_auth_headers=lambda credential: {"x-api-key": credential},
    parse_model_page=_parse_model_page,
    model_list_query={"limit": "1000"},
    static_headers={"anthropic-version": API_VERSION},
    # Only the prefix before a cache marker is cached.
    count_cached_tokens=lambda usage: usage.cache_read_tokens + usage.cache_write_tokens,
    defaults=ProviderDefaults(
        base_url="https://api.anthropic.com/v1",
        api_key_variables=("ANTHROPIC_API_KEY",),
        models=("claude-haiku-5-5", "claude-sonnet-5-6", "claude-opus-5-6"),
        base_url_variable="ANTHROPIC_BASE_URL",
        version_path="/v1",
    ),
    maker="anthropic",
)
