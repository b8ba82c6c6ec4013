"""`jitonce envs`."""

import click

from jitonce._errors import InputError
from jitonce.harness.releases import cache, index
from jitonce.harness.stored import release_order
from jitonce.report import terminal
from jitonce.report.document import Cell, Paragraph, Table


@click.group("envs", invoke_without_command=True)
@click.pass_context
def command(context: click.Context) -> None:
    """List or remove the environments built for JAX releases."""
    if context.invoked_subcommand is None:
        context.invoke(list_them)


@command.command("list")
def list_them() -> None:
    """List the environments. This is the default."""
    table = Table(["JAX", "device", "Python", "with", "folder"], labels=5)
    for e in sorted(cache.all_cached(), key=lambda e: (release_order(e.jax), e.folder)):
        about = (e.device, e.python_version, ", ".join(e.asked))
        about = about if e.is_ready else ("", "unfinished", "")
        table.rows.append([*map(Cell, (e.jax, *about, e.folder.name))])
    where = Paragraph(f"{'They are' if table.rows else 'No environments'} in {cache.home()}")
    terminal.show([table, where] if table.rows else [where])


@command.command()
@click.argument("names", nargs=-1, metavar="[RELEASE | FOLDER ...]")
@click.option("--all", "is_all", is_flag=True, help="Remove every environment.")
def remove(names: tuple[str, ...], is_all: bool) -> None:
    """Remove the environments of some releases. One that is in use stays."""
    if bool(names) == is_all:
        raise click.UsageError("name the releases to remove, or give --all")
    kept = cache.all_cached()
    named = [e for name in names for e in _named(name, kept)]
    chosen = [e for e in kept if is_all or e in named]
    busy = [e.folder.name for e in chosen if not cache.remove(e)]
    click.echo(f"Removed {len(chosen) - len(busy)}. `uv cache clean` frees their downloads too.")
    if busy:
        raise InputError(f"in use by another run, so not removed: {', '.join(busy)}")


def _named(name: str, kept: list[cache.ReleaseEnvironment]) -> list[cache.ReleaseEnvironment]:
    found = [e for e in kept if e.folder.name == name]
    if found := found or [e for e in kept if e.jax == index.name_of(name)]:
        return found
    raise InputError(f"there is no environment for {name}: `jitonce envs` lists them")
