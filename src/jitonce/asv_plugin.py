"""A plugin for asv's own process. In asv.conf.json: `"plugins": [".jitonce.asv_plugin"]`.

On the site of `asv publish` it draws each variant as a line of its tile, and leaves out the blank
tiles. It also lets asv work under a long `TMPDIR`.
"""

import ast
import atexit
import contextlib
import json
import math
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from asv.benchmarks import Benchmarks
from asv.config import Config
from asv.graph import Graph, GraphSet, make_summary_graph
from asv.publishing import OutputPublisher
from asv.repo import Repo
from asv.util import is_na

from jitonce._files import short_scratch
from jitonce.harness.asv_notes import BENCHMARK
from jitonce.harness.stored import release_order
from jitonce.report.tables import LEADING

_FOLDER, _SCRIPT = "graphs/variants", "summarygrid.js"
_LINES = 4
_EDITS = {
    "'graphs/summary/'": f"'{_FOLDER}/'",
    "[{data: data}]": "data",
    "min: 0\n": "min: 0, autoscaleMargin: 0.4\n",  # with room for the legend
    "show: false": f"noColumns: {_LINES}, position: 'nw', margin: 1, backgroundOpacity: 0",
}


def setup() -> None:
    """Shortens the temporary folder's path, for the fork server's socket. asv calls this."""
    stack = contextlib.ExitStack()
    tempfile.tempdir = str(stack.enter_context(short_scratch()))
    atexit.register(stack.close)


class TilePublisher(OutputPublisher):
    """Draws each variant as a line on its tile of asv's site, and drops the blank tiles.

    asv would draw one mean of all variants, and a tile for what has never been measured.
    """

    name = "jitonce"
    order = 0.5  # after asv's own tiles, and before its lists

    @classmethod
    def publish(
        cls, conf: Config, repo: Repo, benchmarks: Benchmarks, graphs: GraphSet, revisions: object
    ) -> None:
        site = Path(conf.html_dir)
        (site / _FOLDER).mkdir(parents=True, exist_ok=True)
        for name, benchmark in list(benchmarks.items()):
            lines = list(_lines(benchmark, graphs.get_graph_group(name)))
            if lines and not name.endswith(f".track_{BENCHMARK}"):
                (site / _FOLDER / f"{name}.json").write_text(json.dumps(lines))
            else:
                del benchmarks[name]
        script = (site / _SCRIPT).read_text()
        if all(old in script for old in _EDITS):  # another release of asv keeps its own tiles
            for old, new in _EDITS.items():
                script = script.replace(old, new)
            (site / _SCRIPT).write_text(script)


def _lines(benchmark: dict[str, Any], graphs: list[Graph]) -> Iterator[dict[str, object]]:
    """Yields a tile's lines as asv's charts take them. Others' benchmarks keep their mean."""
    if not (measured := [graph for graph in graphs if graph.get_data()]):
        return
    if benchmark["param_names"] == ["variant", "size"]:
        found = _variants(benchmark, max(measured, key=_recency))
    else:
        found = {"": [(x, y) for x, y, _ in make_summary_graph(measured).get_data()]}
    for color, (label, points) in enumerate(found.items()):
        if data := [(x, y) for x, y in points if not is_na(y)]:
            if len(data) == 1:  # a tile draws only lines, and a first run would have none
                data.append((data[0][0] + 1, data[0][1]))
            yield {"label": label, "color": color, "data": data}


def _recency(graph: Graph) -> tuple[Any, ...]:
    """Orders environments by their last commit, then by JAX release.

    A tile shows only the newest: a mean would jump wherever one of them lacks a figure.
    """
    return graph.get_data()[-1][0], release_order(graph.params.get("env-JAX") or "0")


def _variants(benchmark: dict[str, Any], graph: Graph) -> dict[str, list[tuple[int, float]]]:
    """Returns the points of as many variants as a legend holds, with seconds on a log scale."""
    names = [ast.literal_eval(text) for text in benchmark["params"][0]]
    shown = sorted(names, key=lambda name: name not in LEADING)[:_LINES]
    found = {name: [(x, ys[names.index(name)]) for x, ys, _ in graph.get_data()] for name in shown}
    if benchmark["unit"] != "seconds":
        return found
    # The scale starts well below the least, or noise alone would fill the tile.
    floor = min((y for line in found.values() for _, y in line if y), default=1) / 4
    return {
        name: [(x, math.log((y or floor) / floor)) for x, y in line if not is_na(y)]
        for name, line in found.items()
    }
