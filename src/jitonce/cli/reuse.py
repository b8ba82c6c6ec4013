"""`jitonce reuse`. The script runs in a child, and this process adds up what all of them report."""

import contextlib
import os
from collections.abc import Iterator, Sequence

import click

from jitonce._errors import InputError
from jitonce._reuse.command import REQUEST, SPOOLS, request
from jitonce._reuse.mode import ReuseMode
from jitonce._reuse.records import Limitation, LimitKind, Record
from jitonce._reuse.summary import ReuseSummary
from jitonce._store.folder import Store, default_path
from jitonce.cli import scripts
from jitonce.observe.processes import follower, launching, supervisor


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
@click.option("--store", metavar="DIR", help="Store programs here, such as on a shared disk.")
@click.option("--no-store", is_flag=True, help="Neither store programs nor load any.")
@scripts.parameters
def command(
    exact: bool,
    pad: bool,
    store: str | None,
    no_store: bool,
    is_module: bool,
    target: str,
    arguments: tuple[str, ...],
) -> None:
    """Run an unchanged script without its needless recompiles.

    Programs that are equal apart from their data share one executable, wherever every bit of the
    results stays the same. That holds in the script's children too, and through a store on disk in
    later runs. At the end, a few lines on stderr say what was saved and what was declined.
    Options go before the script's name. The exit status is the script's.
    """
    if exact and pad:
        raise click.UsageError("--exact and --pad exclude each other.")
    if store is not None and no_store:
        raise click.UsageError("--store and --no-store exclude each other.")
    if store is not None and store.startswith("-"):
        raise click.UsageError(f"--store needs a folder, but is followed by {store}.")
    scripts.check(target, is_module)
    mode, summary = ReuseMode.of(exact, pad), ReuseSummary()
    os.environ[REQUEST] = request(mode, None if no_store else _checked(store, summary))
    launching.add_entry("PYTHONPATH", launching.STARTUP)
    with _counting(summary):
        status = supervisor.run(scripts.for_python(target, arguments, is_module))
    why = f"jitonce why {scripts.for_shell(target, arguments, is_module)}"
    scripts.say(summary.text(why, mode, "the script and its children compiled nothing."))
    supervisor.exit_like(status)


def _checked(named: str | None, summary: ReuseSummary) -> str | None:
    """The store's absolute path. A script still runs if the usual one is refused."""
    try:
        return str(Store(default_path() if named is None else named).path)
    except OSError as error:
        if named is not None:
            raise InputError(str(error)) from None
        summary.add(Limitation(LimitKind.UNSTORED, str(error)))
        return None


@contextlib.contextmanager
def _counting(summary: ReuseSummary) -> Iterator[None]:
    lost = Limitation(LimitKind.UNCOUNTED, "the temporary folder is full, or cannot be used")

    def add(records: Sequence[object], process: int) -> None:
        for record in records:
            summary.add(record if isinstance(record, Record) else lost, process)

    with contextlib.ExitStack() as at_the_end:
        try:
            children = follower.Follower(SPOOLS, can_scan=False)
        except OSError:
            summary.add(lost)
        else:
            at_the_end.callback(children.stop)
            children.add(add)
            at_the_end.callback(children.remove, add)
        yield
