"""The `jitonce` command. Exits with 0 when all is well, 1 for a finding, and 2 for bad input."""

import importlib
import io
import sys
from typing import Any

import click

import jitonce
from jitonce._errors import InputError

_COMMANDS = ("list", "run", "compare", "report", "check", "why")


class _Refusal(click.ClickException):
    exit_code = 2


class _Commands(click.Group):
    """Imports a command's module only when it is wanted."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        return importlib.import_module(f"jitonce.cli.{cmd_name}").command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except InputError as error:
            raise _Refusal(str(error)) from None


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(jitonce.__version__)
@click.pass_context
def main(context: click.Context) -> None:
    """Measure, track and find JAX recompilation."""
    # Results may hold any text, whatever the locale. Under `why`, stdout is the script's.
    if context.invoked_subcommand != "why" and isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
