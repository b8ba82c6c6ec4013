"""`jitonce why`."""

import signal
import sys
from pathlib import Path

import click

from jitonce import _files
from jitonce._errors import InputError
from jitonce.cli import scripts
from jitonce.observe.processes import supervisor
from jitonce.observe.watching import Watch

_PATH = click.Path(path_type=Path)


@click.command("why", context_settings={"allow_interspersed_args": False})
@click.option("--json", "out", type=_PATH, metavar="OUT", help="Store the results in this file.")
@click.option(
    "--html", "page", type=_PATH, metavar="PAGE", help="Write a web page with a timeline."
)
@click.option(
    "--max-recompiles",
    type=click.IntRange(min=0),
    metavar="N",
    help="Exit with 1 if there are more than N recompiles, or if any work went unwatched.",
)
@click.option("--live", is_flag=True, help="Also print each recompile as it happens.")
@scripts.parameters
def command(
    out: Path | None,
    page: Path | None,
    max_recompiles: int | None,
    live: bool,
    is_module: bool,
    target: str,
    arguments: tuple[str, ...],
) -> None:
    """Find where and why an unchanged script recompiles.

    It runs the script, then says on stderr what would save most, and where the compile time went.
    Call `jitonce.end_warmup()` in the script to leave out the recompiles before that. Options go
    before the script's name. The exit status is the script's, unless there were too many
    recompiles.
    """
    scripts.check(target, is_module)
    stores = [_store(path, option, target) for path, option in ((out, "--json"), (page, "--html"))]
    if out is not None and page is not None and out.resolve() == page.resolve():
        raise InputError(f"{out}: is named for both --json and --html")
    script = scripts.for_python(target, arguments, is_module)
    seen = Watch(max_recompiles, live=live).__enter__()
    seen.script = scripts.for_shell(target, arguments, is_module)
    try:
        status = supervisor.run(script, on_start=seen.stand_in_for)
    finally:
        seen.close()
    scripts.say(str(seen))
    has_figures, has_failed = seen.compiles > 0 or not status, bool(status)
    stores[0].finish(seen.to_json(), has_figures, has_failed)
    if page is not None:
        from jitonce.report import html, watched

        stores[1].finish(html.render(watched.document(seen, target)), has_figures, has_failed)
    if seen.is_over_budget and status != -signal.SIGINT:
        sys.exit(1)
    supervisor.exit_like(status)


def _store(path: Path | None, option: str, target: str) -> _files.JsonFile:
    store = _files.JsonFile(path, lambda text: scripts.say(f"Warning: {text}"))
    # The store refuses a name that ends in .py, but a script can have any name.
    if path is not None and path.resolve() == Path(target).resolve():
        raise InputError(f"{path}: is the script itself, which {option} would overwrite")
    return store
