"""`jitonce reuse`. The script gets a new interpreter, so that it meets none of our imports."""

import os
import shlex
import sys

import click

from jitonce.cli import scripts
from jitonce.observe.processes import launching


@click.command("reuse", context_settings={"allow_interspersed_args": False})
@click.option(
    "--exact",
    is_flag=True,
    help="Make no constant an argument: share only programs whose data are equal too.",
)
@click.option(
    "--pad",
    is_flag=True,
    help="Also share among programs whose sizes differ. Floats may then differ by rounding.",
)
@scripts.parameters
def command(
    exact: bool, pad: bool, is_module: bool, target: str, arguments: tuple[str, ...]
) -> None:
    """Run an unchanged script without its needless recompiles.

    Programs that are equal apart from their data share one executable, wherever every bit of the
    results stays the same. At exit, a few lines on stderr say what was saved and what was declined.
    Options go before the script's name. The exit status is the script's.
    """
    if exact and pad:
        raise click.UsageError("--exact and --pad exclude each other.")
    scripts.check(target, is_module)
    why = shlex.join(["jitonce", "why", *["-m"] * is_module, target, *arguments])
    path = os.pathsep.join(filter(None, [launching.STARTUP, os.environ.get("PYTHONPATH")]))
    mode = "exact" if exact else "pad" if pad else "default"
    request = f"{mode} {why}"  # which our sitecustomize reads
    variables = {**os.environ, "PYTHONPATH": path, "JITONCE_REUSE": request}
    python = launching.python(scripts.for_python(target, arguments, is_module))
    os.execve(sys.executable, python, variables)
