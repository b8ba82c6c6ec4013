"""Sphinx's settings: `make site`. The README is the front page, and its last section the menu."""

import re
from typing import Any

import jitonce

project = html_title = "jitonce"
release = jitonce.__version__

extensions = ["myst_parser"]
root_doc = "README"
include_patterns = ["README.md", "CHANGELOG.md", "docs/*.md"]
# Or Sphinx would walk through all the environments.
exclude_patterns = [".*"]
myst_heading_anchors = 3
nitpicky = True
smartquotes = False  # which would make a dash of the two hyphens of an option

html_theme = "furo"
html_static_path = ["site.css"]
html_css_files = ["site.css"]
html_show_copyright = html_copy_source = False


def add_menu(app: Any, name: str, source: list[str]) -> None:
    """Each table under `## The manual` is one group, named by its first heading."""
    if name != root_doc:
        return
    for group in source[0].partition("\n## The manual\n")[2].split("\n\n"):
        if title := re.match(r"\s*\| (.+?) \|", group):
            pages = "\n".join(re.findall(r"^\| \[.+?\]\((.+?)\.md\)", group, re.MULTILINE))
            source[0] += f"\n```{{toctree}}\n:hidden:\n:caption: {title[1]}\n\n{pages}\n```\n"


def setup(app: Any) -> None:
    app.connect("source-read", add_menu)
