"""The `jitonce` command. Exits with 0 when all is well, 1 for a finding, and 2 for bad input."""

import importlib
import io
import signal
import sys
from threading import current_thread, main_thread
from typing import Any

import click

import jitonce
from jitonce import _extras
from jitonce._errors import InputError

_RUNNING = ("why", "reuse")  # a user's script
# Each command, with the modules of `jitonce[bench]` that it needs.
_COMMANDS = {
    **dict.fromkeys(("list", "run"), _extras.TO_MEASURE),
    **dict.fromkeys(("compare", "bisect", "history", "envs", "report", "check"), _extras.TO_REPORT),
    **dict.fromkeys((*_RUNNING, "cache"), ()),
}
_MEASURING = ("run", "compare", "bisect", "history", "check")


class _BadInput(click.ClickException):
    exit_code = 2


class _Commands(click.Group):
    """Imports a command's module only when it is wanted."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        if missing := _extras.missing(_COMMANDS[cmd_name]):
            return _not_installed(cmd_name, missing)
        return importlib.import_module(f"jitonce.cli.{cmd_name}").command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except InputError as error:
            raise _BadInput(str(error)) from None
        except KeyboardInterrupt:  # click would exit with 1, which stands for a finding
            click.echo("\nInterrupted.", err=True)
            sys.exit(128 + signal.SIGINT)


def _not_installed(name: str, missing: list[str]) -> click.Command:
    """Stands in for a command that cannot be imported, and says how to get it."""

    @click.command(name, add_help_option=False, context_settings={"ignore_unknown_options": True})
    @click.argument("arguments", nargs=-1)
    def command(arguments: tuple[str, ...]) -> None:
        """Needs jitonce[bench]."""
        raise _extras.needed_by(f"`jitonce {name}`", missing)

    return command


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(jitonce.__version__)
@click.pass_context
def main(context: click.Context) -> None:
    """Measure, find and end JAX recompilation.

    A scenario is a file with one pitfall: its naive code, and fixes. A workload is a file with
    one step to track. Commands exit with 0 when all is well, 1 for a failure, a regression or too
    many recompiles, 2 for a wrong call or unusable input, and 130 after Ctrl-C.
    """
    # Results may hold any text, whatever the locale. A script's stdout is its own.
    if context.invoked_subcommand not in _RUNNING and isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    if context.invoked_subcommand in _MEASURING and current_thread() is main_thread():
        # So that a cancelled job removes its temporary folders.
        earlier = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
        context.call_on_close(lambda: signal.signal(signal.SIGTERM, earlier))
