"""The `steproute` command. Each subcommand is the `command` of a module here, imported only when it is needed."""

import importlib
import os
import pkgutil
from typing import Any

import click

# Otherwise gRPC's core writes a line, in a format of its own, for each failed TLS handshake.
os.environ.setdefault("GRPC_VERBOSITY", "ERROR")

GROUPS = {
    "import": "Convert another gateway's configuration.",
    "eval": "Measure the classifier and discovery on recorded data.",
}
"""A module `<group>_<name>` holds the command `steproute <group> <name>`."""


class LazyGroup(click.Group):
    def __init__(self, name: str, *, prefix: str = "", **attributes: Any) -> None:
        super().__init__(name, **attributes)
        self._prefix = prefix

    def list_commands(self, ctx: click.Context) -> list[str]:
        modules = [module.name for module in pkgutil.iter_modules(__path__) if module.name.startswith(self._prefix)]
        names = {module.removeprefix(self._prefix) for module in modules}
        grouped = {name for name in names if name.partition("_")[0] in GROUPS}
        return sorted({name.replace("_", "-") for name in names - grouped} | {name.split("_")[0] for name in grouped})

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        if cmd_name in GROUPS:
            return LazyGroup(cmd_name, prefix=f"{cmd_name}_", help=GROUPS[cmd_name])
        module = importlib.import_module(f"{__name__}.{self._prefix}{cmd_name.replace('-', '_')}")
        command: click.Command | None = getattr(module, "command", None)
        if command:
            _assign_env_vars(command)
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except click.ClickException, click.Abort, click.exceptions.Exit:
            raise
        except Exception as error:
            from steproute_services.common.errors import StartupError, SteprouteError

            if isinstance(error, StartupError | SteprouteError):
                raise click.ClickException(str(error)) from None
            raise


def _assign_env_vars(command: click.Command) -> None:
    """Bind each option to an environment variable (`--http-port` to STEPROUTE_HTTP_PORT), unless it has one."""
    for option in command.params:
        if isinstance(option, click.Option):
            name = max(option.opts, key=len).lstrip("-").replace("-", "_").upper()
            option.envvar = option.envvar or f"STEPROUTE_{name}"
            option.show_envvar = True
    if isinstance(command, click.Group):
        for subcommand in command.commands.values():
            _assign_env_vars(subcommand)


@click.group("steproute", cls=LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="steproute")
def main() -> None:
    """A routing gateway that gives each step of an LLM agent the cheapest model that is good enough."""
