"""Converts a whole LiteLLM file. Whatever is invalid or has no equivalent is omitted, with a note."""

from collections import ChainMap, defaultdict
from collections.abc import Iterator, Mapping, MutableMapping
from contextlib import contextmanager
from datetime import date
from typing import Any

from steproute.admin.v1.document_pb2 import ModelConfig
from steproute_services.common.errors import SteprouteError
from steproute_services.config import registry
from steproute_services.config.deployments import MAX_FALLBACKS, list_configured_providers
from steproute_services.config.litellm.models import ModelEntry, build_model, read_entry
from steproute_services.config.litellm.providers import ProviderTable
from steproute_services.config.litellm.section import Section, parse_variable_reference
from steproute_services.config.loader import from_document, to_document
from steproute_services.config.validation import create_config_error, format_entry_path, parse_nano_usd
from steproute_services.config.yaml_tree import YamlMapping, YamlNode

MASTER_KEY_VARIABLE = "LITELLM_MASTER_KEY"
PERIOD_BY_DURATION = {"": "total", "1d": "day", "24h": "day", "30d": "month", "1mo": "month"}


class LitellmConverter:
    def __init__(self, tree: YamlNode, environment: MutableMapping[str, str], today: date) -> None:
        """`environment` supplies addresses, regions and projects. For a secret, only its presence is read."""
        file_variables: dict[str, str] = {}
        self._environment = environment
        self._root = Section("", tree, ChainMap(file_variables, environment))
        variables = self._root.pop_section("environment_variables").unread
        file_variables |= {
            name: node.value
            for name, node in variables.items()
            if isinstance(node.value, str) and not parse_variable_reference(node.value)
        }
        self._today = today
        self._providers = ProviderTable()
        self._models: dict[str, ModelConfig] = {}
        self.notes: list[str] = []

    def convert(self, workspace_name: str) -> dict[str, Any]:
        """Return the configuration in the structure of its file, and fill in `notes`."""
        for name, entries in self._read_model_list().items():
            with self._omit_on_error(model_path := format_entry_path("model_list", name)):
                model, notes = build_model(name, entries)
                self._add_model(model_path, model)
                self.notes += [f"{model_path}: {note}" for note in notes]
        router, settings = self._root.pop_section("router_settings"), self._root.pop_section("litellm_settings")
        aliases = self._add_aliases(router.pop_section("model_group_alias"))
        for section in (settings, router):
            with self._omit_on_error(section.format_path("fallbacks")):
                self._add_fallbacks(section, aliases)
        used_providers = {name for model in self._models.values() for name in list_configured_providers(model)}
        providers = [config for config in self._providers.configs.values() if config.name in used_providers]
        workspace = {
            "name": workspace_name,
            "keys": self._read_keys(self._root.pop_section("general_settings")),
            "providers": [to_document(config) for config in providers],
            "models": [to_document(model) for model in self._models.values()],
            "budgets": self._read_budgets(settings),
        }
        self.notes += [note for config in providers for note in self._providers.notes[config.name]]
        self.notes += [f"{path}: not carried over" for path in self._root.iterate_unread_paths()]
        return {"workspaces": [{name: value for name, value in workspace.items() if value}]}

    @contextmanager
    def _omit_on_error(self, field_path: str) -> Iterator[None]:
        try:
            yield
        except SteprouteError as error:
            self.notes.append(f"{field_path}: omitted: {str(error).removeprefix(field_path).lstrip('.: ')}")

    def _read_model_list(self) -> Mapping[str, list[ModelEntry]]:
        credentials, environment = self._read_credentials(), self._root.environment
        if not (nodes := self._root.pop_list("model_list")):
            raise create_config_error("model_list", "is missing or empty, so the file has no model to import")
        groups: dict[str, dict[tuple[str, str], ModelEntry]] = defaultdict(dict)
        unread_paths: dict[str, list[int]] = defaultdict(list)
        for index, node in enumerate(nodes):
            with self._omit_on_error(entry_path := f"model_list[{index}]"):
                section = Section(entry_path, node, environment)
                name, params = section.pop_resolved("model_name"), section.pop_section("litellm_params")
                if credential_name := params.pop_text("litellm_credential_name"):
                    if credential_name not in credentials:
                        raise create_config_error(entry_path, "litellm_credential_name is not in credential_list")
                    params.unread = credentials[credential_name] | params.unread
                entry = read_entry(name, section, params, self._providers)
                key = entry.deployment["provider"], entry.deployment["upstream_id"]
                if groups[name].setdefault(key, entry) is not entry:
                    raise create_config_error(entry_path, "repeats an earlier deployment of its model")
                for path in section.iterate_unread_paths():
                    unread_paths[path.removeprefix(entry_path)].append(index)
        self.notes += [f"model_list{indexes}{path}: not carried over" for path, indexes in unread_paths.items()]
        return {name: list(entries.values()) for name, entries in groups.items()}

    def _read_credentials(self) -> dict[str, YamlMapping]:
        sections = [Section("credential_list", node, {}) for node in self._root.pop_list("credential_list")]
        return {entry.pop_text("credential_name"): entry.pop_section("credential_values").unread for entry in sections}

    def _add_model(self, field_path: str, model: Mapping[str, Any]) -> None:
        config = from_document({"workspaces": [{"models": [model]}]}).workspaces[0].models[0]
        registry.compile_models(field_path.partition("[")[0], [config], self._providers.compiled, self._today)
        self._models[config.name] = config

    def _add_aliases(self, section: Section) -> dict[str, str]:
        """Add a copy of each alias's model under the alias's name, and return each alias's model."""
        aliases = {}
        for name, node in list(section.unread.items()):
            with self._omit_on_error(field_path := section.format_path(name)):
                is_mapping = isinstance(node.value, dict)
                target = section.pop_section(name).pop_text("model") if is_mapping else section.pop_text(name)
                if target not in self._models or name in self._models:
                    raise create_config_error(field_path, "must give a new name to an imported model")
                self._add_model(field_path, to_document(self._models[target]) | {"name": name})
                aliases[name] = target
        return aliases

    def _add_fallbacks(self, section: Section, aliases: Mapping[str, str]) -> None:
        field_path = section.format_path("fallbacks")
        lists = {"*": section.pop_list("default_fallbacks")}
        for node in section.pop_list("fallbacks"):
            rule = Section(field_path, node, {})
            lists |= {name: rule.pop_list(name) for name in list(rule.unread)}
        usable = {name for name, model in self._models.items() if not model.embedding}
        for name, nodes in lists.items():
            named = {name, *(node.value if isinstance(node.value, str) else "a mapping" for node in nodes)}
            for unusable in sorted(named - usable - {"*"}):
                self.notes.append(f"{field_path}: omitted {unusable[:80]!r}, which is not an imported chat model")
        for name in sorted(usable):
            nodes = lists.get(name) or lists.get(aliases.get(name, name)) or lists["*"]
            names = dict.fromkeys(node.value for node in nodes if isinstance(node.value, str))
            if fallbacks := [other for other in names if other in usable and other != name]:
                self._models[name].fallbacks[:] = fallbacks[:MAX_FALLBACKS]
            if len(fallbacks) > MAX_FALLBACKS:
                self.notes.append(f"{field_path}: kept the first {MAX_FALLBACKS} of {name!r}")

    def _read_keys(self, section: Section) -> list[dict[str, str]]:
        """Return the master key as a caller's key. `apply` rejects a key whose variable is not set."""
        master_key = section.pop_text("master_key")
        variable = parse_variable_reference(master_key) or MASTER_KEY_VARIABLE
        if self._environment.get(variable):
            return [{"name": "litellm", "secret_env": variable}]
        if master_key:
            self.notes.append(
                f"{section.format_path('master_key')}: not copied; to keep it, set {variable[:80]} and import again"
            )
        return []

    def _read_budgets(self, section: Section) -> list[dict[str, str]]:
        with self._omit_on_error(field_path := section.format_path("max_budget")):
            if limit := section.pop_number("max_budget"):
                if not (period := PERIOD_BY_DURATION.get(section.pop_text("budget_duration"))):
                    raise create_config_error(field_path, "budget_duration must be a day or a month")
                parse_nano_usd(field_path, limit_usd := f"{limit:f}")
                return [{"name": "max-budget", "limit_usd": limit_usd, "period": period}]
        return []
