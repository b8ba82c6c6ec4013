"""Whether a padded executable takes too much memory, by XLA's own account.

No estimate can tell. XLA may fuse all of an attention and never store its weights, while with a
mask between the steps it stores them twice.
"""

from typing import Any

import jax

from jitonce._compat import jaxprs, transfers
from jitonce._programs.padded.request import SplitRequest

MOST = 1.5  # of what a call takes in plain JAX
UNNOTICED = 2**23  # bytes of temporaries


def temporaries_of(compiled: Any) -> int:
    return getattr(compiled.memory_analysis(), "temp_size_in_bytes", 0)


def is_too_much(temporaries: int, reading: SplitRequest) -> bool:
    """It may cost a compile for the real sizes."""
    request, place = reading.request, transfers.sharding_on(reading.device)
    avals = filter(jaxprs.is_array_aval, (*request.jaxpr.in_avals, *request.jaxpr.out_avals))
    buffers = sum(aval.size * aval.dtype.itemsize for aval in avals)
    if temporaries + buffers <= MOST * buffers:
        return False
    types = [transfers.placeholder(aval, place) for aval in request.jaxpr.in_avals]
    with transfers.usual_tracing():
        plain = jax.jit(jaxprs.as_function(request.jaxpr), donate_argnums=request.donated)
        compiled = plain.lower(*types).compile()
    return temporaries + buffers > MOST * (temporaries_of(compiled) + buffers)
