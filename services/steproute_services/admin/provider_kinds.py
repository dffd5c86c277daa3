"""The settings of each provider kind, from which a client builds its form."""

from collections.abc import Iterator

from steproute.admin.v1.admin_pb2 import ProviderKindInfo, ProviderSetting
from steproute_services.providers.hosts import HOSTS
from steproute_services.providers.kinds import DEFAULTS_BY_NAME, KIND_BY_NAME, PROVIDER_SPECS

OPERATOR_SETTINGS = frozenset({"base_url", "api_key_env", "headers", "headers_env", "cloud_identity", "token_scope"})


def iterate_provider_kinds() -> Iterator[ProviderKindInfo]:
    for kind_name, kind in KIND_BY_NAME.items():
        defaults, cloud, host = DEFAULTS_BY_NAME.get(kind_name), PROVIDER_SPECS[kind].cloud, HOSTS.get(kind_name)
        optional = {
            "base_url": defaults.base_url if defaults else "",
            "api_key_env": "",
            "headers": "",
            "headers_env": "",
        }
        required = {} if optional["base_url"] else {"base_url": "http://127.0.0.1:8000/v1"}
        if cloud:
            required = dict(cloud.required_settings)
            optional |= dict.fromkeys((*cloud.optional_settings, "cloud_identity"), "")
        if host and host.api_key_variable:
            optional["cloud_identity"] = host.api_key_variable
        is_self_hosted = bool(host and host.is_self_hosted)
        yield ProviderKindInfo(
            name=kind_name,
            settings=[
                ProviderSetting(
                    name=name, required=name in required, example=example, operator_only=name in OPERATOR_SETTINGS
                )
                for name, example in (optional | required).items()
            ],
            default_models=defaults.models if defaults else (),
            operator_only=is_self_hosted or "base_url" in required,
            requires_credential="cloud_identity" in optional and not is_self_hosted,
        )
