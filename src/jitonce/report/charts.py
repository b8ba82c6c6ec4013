"""Draws charts."""

import io
import math
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from jitonce.report.document import Chart, one_line
from jitonce.report.figures import seconds

# Told apart by shape and dash as well as by colour.
_STYLES: dict[str, Any] = {
    "naive": {"color": "#d55e00", "marker": "o"},
    "manual": {"color": "#767676", "marker": "s", "linestyle": "--"},
    "workload": {"color": "#009e73", "marker": "D"},
    "fixed": {"color": "#0072b2", "marker": "^"},
    "reuse": {"color": "#cc79a7", "marker": "v", "linestyle": ":"},
    "compile time": {"color": "#d55e00", "marker": "o", "linestyle": "--"},
    "steady step": {"color": "#0072b2", "marker": "^"},
}
_COLUMNS = 2
_SETTINGS: Any = {"svg.fonttype": "none", "svg.hashsalt": "jitonce", "text.parse_math": False}


def svg(chart: Chart) -> str:
    with matplotlib.rc_context(_SETTINGS):
        columns = min(len(chart.panels), _COLUMNS)
        rows = math.ceil(len(chart.panels) / columns)
        figure = Figure(figsize=(4.8 * columns, 0.6 + 2.6 * rows), layout="constrained")
        write = "{:g}x".format if chart.has_ratios else seconds
        for position, (title, lines) in enumerate(chart.panels.items(), 1):
            axes = figure.add_subplot(rows, columns, position)
            known = [value for line in lines.values() for value in line if value and value > 0]
            low, high = min(known, default=1.0) / 1.6, max(known, default=1.0) * 1.6
            axes.set(title=title, xlabel="JAX", yscale="log", ylim=(low, high))
            for name, values in lines.items():
                axes.plot([value or math.nan for value in values], label=name, **_STYLES[name])
            axes.set_xticks(range(len(chart.versions)), map(one_line, chart.versions))
            axes.set_xlim(-0.3, len(chart.versions) - 0.7)
            axes.tick_params("x", labelrotation=45 if len(chart.versions) > 7 else 0)
            axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 100 * low else (1,)))
            axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: write(value)))
            axes.yaxis.set_minor_formatter(NullFormatter())
            axes.spines[["top", "right"]].set_visible(False)
            axes.grid(axis="y", alpha=0.3)
            axes.legend(frameon=False, fontsize="small")
        if chart.description:
            figure.supxlabel(one_line(chart.description), fontsize="small")
        drawing = io.StringIO()
        figure.savefig(drawing, format="svg", metadata={"Date": None, "Creator": None})
    return drawing.getvalue()
