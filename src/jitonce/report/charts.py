"""Draws charts."""

import io
import math
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from jitonce.report.document import Chart, Lines, one_line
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
        height = 0.6 + 0.28 * len(chart.labels) if chart.is_by_scenario else 2.6
        figure = Figure(figsize=(4.8 * columns, 0.6 + height * rows), layout="constrained")
        for position, (title, lines) in enumerate(chart.panels.items(), 1):
            axes = figure.add_subplot(rows, columns, position)
            axes.set_title(title, pad=40 if chart.is_by_scenario else 24)  # above the legend
            _draw(axes, lines, chart)
        if chart.description:
            figure.supxlabel(one_line(chart.description), fontsize="small", wrap=True)
        drawing = io.StringIO()
        figure.savefig(drawing, format="svg", metadata={"Date": None, "Creator": None})
    return drawing.getvalue()


def _draw(axes: Axes, lines: Lines, chart: Chart) -> None:
    """Releases run along the bottom, and scenarios down the side."""
    for number, (name, line) in enumerate(lines.items()):
        values, lows, highs = np.array([point or [math.nan] * 3 for point in line]).T
        # A little apart, so that no interval hides another.
        gap = 0.2 if chart.is_by_scenario else 0.06
        places = np.arange(len(line)) + (number - (len(lines) - 1) / 2) * gap
        bars = np.abs([values - lows, highs - values])
        style = {**_STYLES[name], "label": name, "elinewidth": 1, "markersize": 4}
        if chart.is_by_scenario:
            axes.errorbar(values, places, xerr=bars, **{**style, "linestyle": "none"})
        else:
            axes.errorbar(places, values, yerr=bars, **style)
    known = [point.value for line in lines.values() for point in line if point]
    low, high = min(known, default=1.0) / 2, max(known, default=1.0) * 2
    ends = -0.5, len(chart.labels) - 0.5
    names: Axis
    scale: Axis
    if chart.is_by_scenario:
        axes.set(xscale="log", xlim=(low, high), ylim=ends[::-1])
        axes.tick_params("x", top=True, labeltop=True)
        for row in range(0, len(chart.labels), 2):
            axes.axhspan(row - 0.5, row + 0.5, color="#f2f2f2", zorder=0)
        names, scale = axes.yaxis, axes.xaxis
    else:
        axes.set(xlabel="JAX", yscale="log", ylim=(low, high), xlim=ends)
        axes.tick_params("x", labelrotation=45 if len(chart.labels) > 7 else 0)
        names, scale = axes.xaxis, axes.yaxis
    names.set_ticks(range(len(chart.labels)), map(one_line, chart.labels))
    is_narrow = high < (20 if chart.is_by_scenario else 100) * low
    write = "{:g}x".format if chart.has_ratios else seconds
    scale.set_major_locator(LogLocator(subs=(1, 2, 5)) if is_narrow else LogLocator(numticks=5))
    scale.set_major_formatter(FuncFormatter(lambda value, _: write(value)))
    scale.set_minor_formatter(NullFormatter())
    scale.grid(alpha=0.3)
    axes.spines[["top", "right"]].set_visible(False)
    above: Any = {"loc": "lower center", "bbox_to_anchor": (0.5, 1), "ncols": len(lines)}
    above["borderaxespad"] = 2.2 if chart.is_by_scenario else 0.3
    axes.legend(frameon=False, fontsize="small", columnspacing=0.8, handletextpad=0.2, **above)
