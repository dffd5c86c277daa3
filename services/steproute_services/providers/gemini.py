"""Google's Gemini API."""

import re

from steproute.adapter.v1.adapter_pb2 import ListedModel
from steproute.common.v1 import conversation_pb2 as pb
from steproute_services.providers.spec import ModelPage, ProviderDefaults, ProviderSpec
from steproute_services.wire.gemini.egress_request import build_resource_name
from steproute_services.wire.json_values import Json

# The shortest prompt that current Gemini models cache.
MIN_CACHED_TOKENS = 4096


def _build_path(wire_format: pb.WireFormat.ValueType, upstream_id: str, is_streamed: bool) -> str:
    if wire_format == pb.WIRE_FORMAT_EMBEDDINGS:
        method = "batchEmbedContents"
    else:
        method = "streamGenerateContent?alt=sse" if is_streamed else "generateContent"
    return f"/{build_resource_name(upstream_id)}:{method}"


def _parse_model_page(body: Json) -> ModelPage:
    models = [
        ListedModel(
            upstream_id=entry["name"].removeprefix("models/"),
            context_window=entry.get("inputTokenLimit"),
            max_output_tokens=entry.get("outputTokenLimit"),
            embedding="generateContent" not in methods,
        )
        for entry in body.get("models", ())
        if (methods := {"generateContent", "embedContent"}.intersection(entry.get("supportedGenerationMethods", ())))
    ]
    return ModelPage(models, {"pageToken": token} if (token := body.get("nextPageToken")) else None)


SPEC = ProviderSpec(
    formats=(pb.WIRE_FORMAT_GEMINI,),
    build_path=_build_path,
    build_auth_headers=lambda credential: {"x-goog-api-key": credential},
    parse_model_page=_parse_model_page,
    count_cached_tokens=lambda usage: usage.input_tokens if usage.input_tokens >= MIN_CACHED_TOKENS else 0,
    model_list_query={"pageSize": "1000"},
    # Any other id could send the credential to another path.
    upstream_id_pattern=re.compile(r"(\w+/)?\w[\w.@-]*", re.ASCII),
    defaults=ProviderDefaults(
        base_url="https://generativelanguage.googleapis.com/v1beta",
        api_key_variables=("GEMINI_API_KEY", "GOOGLE_API_KEY"),
        models=("gemini-3.5-flash-lite", "gemini-helium", "gemini-4-carbon"),
        base_url_variable="GOOGLE_GEMINI_BASE_URL",
        version_path="/v1beta",
    ),
    maker="google",
)
