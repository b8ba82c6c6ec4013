"""Checks whether a padded executable takes too much memory, by XLA's own analysis.

No estimate can tell. XLA may fuse all of an attention and never store its weights, while with a
mask between the steps it stores them twice.
"""

import jax

from jitonce._compat import jaxprs, transfers
from jitonce._programs.padded.request import SplitRequest

MAX_RATIO = 1.5  # times the memory that a call takes in plain JAX
NEGLIGIBLE_BYTES = 2**23  # Temporaries up to this size are not checked.


def temporaries_of(compiled: jax.stages.Compiled) -> int:
    return getattr(compiled.memory_analysis(), "temp_size_in_bytes", 0)


def is_too_much(temporaries: int, split: SplitRequest) -> bool:
    """Whether a call takes over `MAX_RATIO` times plain JAX's memory.

    To find out, it may compile the program for its real sizes.
    """
    request, sharding = split.request, transfers.sharding_on(split.device)
    avals = filter(jaxprs.is_array_aval, (*request.jaxpr.in_avals, *request.jaxpr.out_avals))
    buffers = sum(aval.size * aval.dtype.itemsize for aval in avals)
    if temporaries + buffers <= MAX_RATIO * buffers:
        return False
    types = [transfers.placeholder(aval, sharding) for aval in request.jaxpr.in_avals]
    with transfers.default_tracing():
        plain = jax.jit(jaxprs.as_function(request.jaxpr), donate_argnums=request.donated)
        compiled = plain.lower(*types).compile()
    return temporaries + buffers > MAX_RATIO * (temporaries_of(compiled) + buffers)
