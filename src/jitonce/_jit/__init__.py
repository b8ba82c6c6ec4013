"""`jit`, control flow and padding.

`jit` tries the fast paths in `cache`. If none serves the `call`, `cache_miss` reads it and has
`tracing` trace it. The trace is made `compilable`, with its varying `numbers` as arguments.
`cache_insert` stores it as a `specialisation` of an entry, keyed by the call as it is after its own
`changes`. `reasons` records why it had to be traced.
"""

import os

from jitonce._compat import core
from jitonce._jit import wrappers  # noqa: F401  (registers its nodes)

for _package in ("_jit", "_stable", "_programs", "_compat"):
    core.hide_frames(os.path.join(os.path.dirname(__path__[0]), _package))
