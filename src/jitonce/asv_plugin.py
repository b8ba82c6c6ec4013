"""A plugin for asv's own process. In asv.conf.json: `"plugins": [".jitonce.asv_plugin"]`.

It keeps blank tiles off the site of `asv publish`, and lets asv work under a long `TMPDIR`.
"""

import atexit
import contextlib
import tempfile

from asv.benchmarks import Benchmarks
from asv.config import Config
from asv.graph import GraphSet
from asv.publishing import OutputPublisher
from asv.repo import Repo

from jitonce._files import short_scratch
from jitonce.harness.asv_notes import BENCHMARK


def setup() -> None:
    """asv calls this. Its fork server has a socket in the temporary folder."""
    stack = contextlib.ExitStack()
    tempfile.tempdir = str(stack.enter_context(short_scratch()))
    atexit.register(stack.close)


class Tiles(OutputPublisher):
    """Leaves out the notes, and each benchmark that has no figure at all."""

    name = "jitonce"
    order = 0.5  # after asv has drawn the tiles, and before its lists

    @classmethod
    def publish(
        cls, conf: Config, repo: Repo, benchmarks: Benchmarks, graphs: GraphSet, revisions: object
    ) -> None:
        shown = set()
        for tile in graphs.get_summary_graphs():
            points = tile.get_data()
            if points and not tile.benchmark_name.endswith(f".track_{BENCHMARK}"):
                shown.add(tile.benchmark_name)
            if len(points) == 1:  # a tile draws only lines, and the first run would have none
                revision, value, _ = points[0]
                tile.add_data_point(revision + 1, value)
                tile.save(conf.html_dir)
        for name in benchmarks.keys() - shown:
            del benchmarks[name]
