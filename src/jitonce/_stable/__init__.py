"""`stable` and `partial`: a callable as an immutable value.

`value` reads a callable as `jit` does, and `layout` chooses the leaves, going by `dataflow`.
A `snapshot` holds the rest, and rebuilds the callable for a call. `updates` refuses a call that
changes what it has captured.
"""

import jitonce._jit  # noqa: F401  (registers the nodes of jitted functions and markers)
