"""Writes the generated parts of the manual: `make docs`."""

import sys
from pathlib import Path

import click

import catalogue_page
import figure_tables
import reference_pages

ROOT = Path(__file__).resolve().parents[2]


def pages() -> dict[str, str]:
    with_figures = ("README.md", "docs/results.md")
    return {
        "docs/catalogue.md": catalogue_page.render(),
        "docs/api.md": reference_pages.api(),
        "docs/commands.md": reference_pages.commands(),
        **{name: figure_tables.fill((ROOT / name).read_text("utf-8")) for name in with_figures},
    }


@click.command(help=__doc__)
@click.option("--check", is_flag=True, help="Write nothing, and fail if a page is out of date.")
def main(check: bool) -> None:
    if check:
        stale = [name for name, text in pages().items() if (ROOT / name).read_text("utf-8") != text]
        sys.exit(f"Out of date: {', '.join(stale)}. Run `make docs`." if stale else 0)
    # The charts are not checked, since each release of Matplotlib draws them a little differently.
    for name, text in {**pages(), **figure_tables.drawings()}.items():
        (ROOT / name).write_text(text, "utf-8")


if __name__ == "__main__":
    main()
