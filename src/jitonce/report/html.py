"""Draws a document as one page that needs no network and no script."""

import base64
import dataclasses
import html
from collections.abc import Sequence

from jitonce.observe.text import duration
from jitonce.report.document import Block, Chart, Heading, one_line, spans


def render(blocks: Sequence[Block]) -> str:
    import jinja2  # here, so that the other formats do not wait for it

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("jitonce.report", "."),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: one_line(value) if type(value) is str else value,
    )
    environment.filters.update(kind=lambda block: type(block).__name__, images=_images, prose=prose)
    environment.filters.update(duration=duration)
    title = next((block.text for block in blocks if isinstance(block, Heading)), "jitonce")
    return environment.get_template("page.html").render(title=title, blocks=blocks)


def prose(text: str) -> str:
    """Escapes text for HTML, and marks its code as code."""
    return "".join(
        f"<code>{html.escape(piece)}</code>" if is_code else html.escape(piece)
        for is_code, piece in spans(text)
    )


def _images(chart: Chart) -> list[tuple[str, str]]:
    """Returns a title and a data URL for each panel. As an image, an SVG can run nothing."""
    from jitonce.report import charts

    found = []
    for title, lines in chart.panels.items():
        drawing = charts.svg(dataclasses.replace(chart, description="", panels={title: lines}))
        found.append(
            (title, f"data:image/svg+xml;base64,{base64.b64encode(drawing.encode()).decode()}")
        )
    return found
