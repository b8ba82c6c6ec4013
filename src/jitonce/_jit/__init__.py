"""`jit`, `stable`, control flow and padding.

`jit` tries the shortcuts in `cache`. Failing that, `resolve` reads the `call`, has `tracing` trace
it, and `remembering` keeps the outcome as a `variant` of an entry.
`reasons` notes why it had to.
"""

import os

from jitonce._compat import core
from jitonce._jit import wrappers  # noqa: F401  (registers its nodes)

for _package in ("_jit", "_programs", "_compat"):
    core.hide_frames(os.path.join(os.path.dirname(__path__[0]), _package))
