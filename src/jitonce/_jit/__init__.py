"""`jit`, `stable`, control flow and padding.

`jit` tries the shortcuts in `cache`. Failing that, `resolve` reads the `call`, has `tracing` trace
it, and remembers the outcome as a `variant` of an entry. `reasons` notes why it had to.
"""

from jitonce._jit import wrappers  # noqa: F401  (registers its nodes)
