"""Every pitfall of the working tree, and the dispatch benchmark, as asv benchmarks.

The scenarios come from the working tree and the library from the commit under test, so that two
commits do the same work.
"""

import os

import jitonce.asv
from jitonce.harness import records

from . import _older_commits
from .rows import pin_files

jitonce.asv.track(globals(), "scenarios", pins=pin_files.path_for(os.environ))
if not hasattr(records, "REUSE"):
    _older_commits.skip_reuse(globals())
jitonce.asv.track_dispatch(globals(), pins=pin_files.path_for(os.environ))
