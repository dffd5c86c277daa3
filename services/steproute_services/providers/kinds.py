"""The `ProviderSpec` of each provider kind. A new kind is one entry in `PROVIDER_SPECS`."""

from steproute.admin.v1 import config_pb2 as pb
from steproute_services.common.enum_codec import EnumCodec
from steproute_services.providers import anthropic, azure, bedrock, gemini, openai, vertex
from steproute_services.providers.hosts import HOSTS
from steproute_services.providers.spec import ProviderDefaults

PROVIDER_KIND = EnumCodec(pb.ProviderKind, separator="-")

PROVIDER_SPECS = {
    pb.PROVIDER_KIND_OPENAI: openai.SPEC,
    pb.PROVIDER_KIND_ANTHROPIC: anthropic.SPEC,
    pb.PROVIDER_KIND_GEMINI: gemini.SPEC,
    pb.PROVIDER_KIND_OPENAI_COMPATIBLE: openai.COMPATIBLE_SPEC,
    pb.PROVIDER_KIND_AZURE: azure.SPEC,
    pb.PROVIDER_KIND_BEDROCK: bedrock.SPEC,
    pb.PROVIDER_KIND_VERTEX: vertex.SPEC,
}
DEFAULTS_BY_KIND = {kind: spec.defaults for kind, spec in PROVIDER_SPECS.items() if spec.defaults}
# What a configuration may write as a `kind`.
KIND_BY_NAME = PROVIDER_KIND.values | dict.fromkeys(HOSTS, pb.PROVIDER_KIND_OPENAI_COMPATIBLE)
DEFAULTS_BY_NAME = {
    **{name: DEFAULTS_BY_KIND[kind] for name, kind in PROVIDER_KIND.values.items() if kind in DEFAULTS_BY_KIND},
    **{
        name: ProviderDefaults(
            base_url=host.base_url,
            api_key_variables=(host.api_key_variable,) if host.api_key_variable else (),
            models=host.models,
            base_url_variable=host.base_url_variable,
            version_path=host.version_path,
        )
        for name, host in HOSTS.items()
    },
}
KIND_BY_MAKER = {spec.maker: kind for kind, spec in PROVIDER_SPECS.items() if spec.maker}
