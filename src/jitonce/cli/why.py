"""`jitonce why`. Nothing here may import JAX or NumPy: the script's settings come first."""

import atexit
import contextlib
import gc
import io
import os
import sys
from pathlib import Path

import click

from jitonce import _files
from jitonce._errors import InputError
from jitonce.cli import scripts
from jitonce.observe import script
from jitonce.observe.watching import Watch


@click.command("why", context_settings={"allow_interspersed_args": False})
@click.option(
    "--json", "out", type=click.Path(path_type=Path), metavar="OUT", help="Store the findings here."
)
@click.option(
    "--max-recompiles",
    type=click.IntRange(min=0),
    metavar="N",
    help="Exit with 1 if there are more than N.",
)
@scripts.parameters
def command(
    out: Path | None,
    max_recompiles: int | None,
    is_module: bool,
    target: str,
    arguments: tuple[str, ...],
) -> None:
    """Run an unchanged script, then say on stderr what recompiled, where and why."""
    scripts.check(target, is_module)
    store = _files.Store(out, lambda text: scripts.say(f"Warning: {text}"))
    # The store refuses a name that ends in .py, but a script can have any name.
    if out is not None and out.resolve() == Path(target).resolve():
        raise InputError(f"{out}: is the script itself, which --json would overwrite")
    seen = Watch(max_recompiles, remember_earlier=False)
    script.after_jax(seen.__enter__)
    # At exit, so that it comes after the script's threads and its own exit handlers.
    statuses: list[object] = []
    atexit.register(_report, seen, store, statuses, os.getpid())
    try:
        sys.exit(script.run(target, arguments, is_module))
    except SystemExit as ending:
        statuses.append(ending.code)
        raise


def _report(seen: Watch, store: _files.Store, statuses: list[object], process: int) -> None:
    if os.getpid() != process:
        return
    seen.close()
    status = 1 if seen.is_over_budget else None
    scripts.say(str(seen))
    has_failed = any(statuses)
    try:
        store.finish(seen.to_json(), seen.compiles > 0 or not has_failed, has_failed)
    except InputError as error:
        scripts.say(f"Error: {error}")
        status = 2
    if status is not None:
        _finalise_open_files()
        os._exit(status)  # the only way left to change the status


def _finalise_open_files() -> None:
    """Flushes what the interpreter would have flushed on its way out."""
    for item in gc.get_objects():
        if issubclass(type(item), io.IOBase):
            with contextlib.suppress(Exception):
                item.flush()
