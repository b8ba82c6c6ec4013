"""Every scenario of the working tree, and the dispatch benchmark, as asv benchmarks.

The scenarios come from the working tree and the library from the commit under test, so that two
commits do the same work.
"""

import os

import jitonce.asv

_ROW = os.environ.get("JAX")
_SUFFIX = "-cuda" if os.environ.get("JITONCE_DEVICE") == "gpu" else ""
_PINS = f"benchmarks/rows/jax-{_ROW}{_SUFFIX}.txt" if _ROW else None

jitonce.asv.track(globals(), "scenarios", pins=_PINS)
jitonce.asv.track_dispatch(globals(), pins=_PINS)
