"""`jit`, control flow and padding.

`jit` tries the shortcuts in `cache`. Failing that, `resolve` reads the `call` and has `tracing`
trace it. The trace is made `compilable`, with its varying `numbers` as arguments, and `remembering`
keeps it as a `variant` of an entry, for the call as its own `changes` have left it.
`reasons` notes why it had to be traced.
"""

import os

from jitonce._compat import core
from jitonce._jit import wrappers  # noqa: F401  (registers its nodes)

for _package in ("_jit", "_stable", "_programs", "_compat"):
    core.hide_frames(os.path.join(os.path.dirname(__path__[0]), _package))
