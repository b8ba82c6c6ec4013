"""`stable` and `partial`: a callable as an immutable value.

`stable_graph` reads a callable as `jit` does, and `layout` chooses the leaves, going by `dataflow`.
A `snapshot` holds the rest, and rebuilds the callable for a call. `mutations` detects a call that
changes what it has captured, which is an error.
"""

import jitonce._jit  # noqa: F401  (registers the nodes of jitted functions and markers)
