"""`jitonce cache`."""

import collections
import datetime
import re
import shutil

import click

from jitonce._errors import InputError
from jitonce._store import entries, size_limit
from jitonce._store.folder import FORMAT, EntryKind, Store, default_path
from jitonce.report.document import one_line

_SHOWN = 20
_PREFIXES = ("", "k", "M", "G", "T")


@click.command("cache")
@click.argument("action", type=click.Choice(["show", "clear"]), default="show")
@click.option("--store", "path", metavar="DIR", help="This store, in place of the usual one.")
@click.option("--limit", metavar="SIZE", help="Keep it under this size from now on, such as 10GB.")
def command(action: str, path: str | None, limit: str | None) -> None:
    """Show or clear the programs that `reuse` has stored.

    Clearing is safe while jobs run, and leaves other files in the folder alone.
    """
    try:
        store = Store(default_path() if path is None else path)
        if limit is not None:
            size = _parsed(limit)
            store.create()
            size_limit.set_limit(store.folder, size)
        if path is not None and not store.path.exists():
            raise InputError(f"{store.path}: no such folder")
        (_clear if action == "clear" else _show)(store)
    except OSError as error:
        where = f"{error.filename}: {error.strerror}" if error.filename else str(error)
        raise InputError(where) from None


def _clear(store: Store) -> None:
    size = sum(_total(size_limit.files_in(folder)) for folder in store.folders())
    for folder in store.folders():
        if folder == store.folder:
            size_limit.trim(folder, 0)  # which keeps its limit
        else:
            shutil.rmtree(folder)
    click.echo(f"Removed {_size(size)} from {store.path}")


def _show(store: Store) -> None:
    files = size_limit.files_in(store.folder) if store.folder.exists() else []
    groups = collections.defaultdict(list)
    for file in files:
        if (label := entries.label_of(file.path)) is not None:
            groups[str(label.program), str(label.jax)].append(file)
    rows = [["program", "JAX", "executables", "size", "last used"]]
    for names, group in sorted(groups.items(), key=lambda item: -_total(item[1]))[:_SHOWN]:
        when = datetime.datetime.fromtimestamp(group[-1].last_used)
        cells = *names, f"{_executables(group):,}", _size(_total(group)), f"{when:%Y-%m-%d %H:%M}"
        rows.append([*map(one_line, cells)])
    if groups:
        _print_table(rows)
    if len(groups) > _SHOWN:
        click.echo(f"and {len(groups) - _SHOWN} more")
    count, limit = _executables(files), _size(size_limit.limit_of(store.folder))
    click.echo(f"{count:,} executable{'s' if count != 1 else ''} in {store.path}")
    click.echo(f"{_size(_total(files))} of at most {limit}, in format {FORMAT}.")
    if others := [
        f for at in store.folders() if at != store.folder for f in size_limit.files_in(at)
    ]:
        click.echo(f"{_size(_total(others))} more in other formats, which `clear` removes too.")


def _print_table(rows: list[list[str]]) -> None:
    """Without Rich, which a plain install lacks."""
    widths = [max(map(len, column)) for column in zip(*rows)]
    for row in rows:
        click.echo("  ".join(f"{cell:{a}{width}}" for cell, a, width in zip(row, "<<>>>", widths)))


def _executables(files: list[size_limit.StoredFile]) -> int:
    return sum(file.path.suffix == EntryKind.EXECUTABLE.value for file in files)


def _total(files: list[size_limit.StoredFile]) -> int:
    return sum(file.size for file in files)


def _size(size: int) -> str:
    power = min((len(str(size)) - 1) // 3, len(_PREFIXES) - 1)
    return f"{size / 1000**power:.{1 if power else 0}f} {_PREFIXES[power]}B"


def _parsed(size: str) -> int:
    found = re.fullmatch(r"(\d{1,9}(?:\.\d+)?) ?([KMGT])(I?)B?", size.strip().upper())
    if found is None:
        raise InputError(f"--limit: {size!r} is no size, such as 500MB or 10GB")
    power = [prefix.upper() for prefix in _PREFIXES].index(found[2])
    return int(float(found[1]) * (1024 if found[3] else 1000) ** power)
