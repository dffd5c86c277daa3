"""Build hook that adds the generated package from gen/, unless it is present, as in a source archive."""

from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

GENERATED_PACKAGE = "steproute_client_gen"


class GeneratedCodeHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if not Path(self.root, GENERATED_PACKAGE).exists():
            build_data["force_include"][f"../../gen/python/{GENERATED_PACKAGE}"] = GENERATED_PACKAGE
