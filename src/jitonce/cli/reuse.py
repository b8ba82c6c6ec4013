"""`jitonce reuse`. Nothing here may import JAX or NumPy: the script's settings come first."""

import atexit
import os
import shlex
import sys
from typing import TYPE_CHECKING

import click

import jitonce
from jitonce.cli import as_python, scripts
from jitonce.observe.importing import after_jax

if TYPE_CHECKING:
    from jitonce import Reuse


@click.command("reuse", context_settings={"allow_interspersed_args": False})
@click.option(
    "--exact",
    is_flag=True,
    help="Share only programs whose data are equal too, so that no rounding can change.",
)
@scripts.parameters
def command(exact: bool, is_module: bool, target: str, arguments: tuple[str, ...]) -> None:
    """Run an unchanged script without its needless recompiles.

    Programs that are equal apart from their data share one executable. At exit, a few lines on
    stderr say what was saved. Options go before the script's name. The exit status is the script's.
    """
    scripts.check(target, is_module)
    handles: list[Reuse] = []
    after_jax(lambda: handles.append(jitonce.reuse(exact=exact)))
    why = shlex.join(["jitonce", "why", *["-m"] * is_module, target, *arguments])
    # At exit, so that it comes after the script's threads and its own exit handlers.
    atexit.register(_report, handles, why, os.getpid())
    sys.exit(as_python.run(target, arguments, is_module))


def _report(handles: "list[Reuse]", why: str, process: int) -> None:
    if os.getpid() == process:
        unused = "jitonce reuse: this process never imported JAX."
        scripts.say(handles[0].summary(why) if handles else unused)
