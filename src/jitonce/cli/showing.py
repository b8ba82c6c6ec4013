"""The options that say where a document goes, and in which format."""

from collections.abc import Sequence
from pathlib import Path

import click

from jitonce import _files
from jitonce.report import html, markdown, terminal
from jitonce.report.document import Block

_BY_SUFFIX = {".html": "html", ".htm": "html", ".md": "markdown"}

format_option = click.option(
    "--format",
    "form",
    type=click.Choice(["terminal", "markdown", "html"]),
    help="How to write the report.  [default: by the ending of --output, else terminal]",
)
output_option = click.option(
    "-o",
    "--output",
    type=click.Path(path_type=Path),
    help="Write the report to this file: .html or .md.",
)
all_option = click.option(
    "--all", "show_all", is_flag=True, help="Show the unchanged figures of a comparison too."
)


def chosen_format(form: str | None, output: Path | None, json_file: Path | None = None) -> str:
    """Fails now, rather than after the work, if the document cannot be written."""
    form = form or (_BY_SUFFIX.get(output.suffix.lower()) if output else "terminal")
    if form is None or (form == "terminal" and output):
        raise click.UsageError(
            "--output needs a name that ends in .html or .md, or such a --format"
        )
    if output is not None:
        _files.check_writable(output)
        if json_file is not None and json_file.resolve() == output.resolve():
            raise click.UsageError("--json and --output name the same file")
    return form


def show(blocks: Sequence[Block], form: str, output: Path | None) -> None:
    if form == "terminal":
        terminal.show(blocks)
        return
    text = (html if form == "html" else markdown).render(blocks)
    _files.write_text(output, text) if output else click.echo(text, nl=False)


def progress(text: str) -> None:
    click.echo(text, err=True)


def warn(text: str) -> None:
    click.echo(f"Warning: {text}", err=True)
