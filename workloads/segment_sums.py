"""Messages along the 50,000 edges of a graph: a gather, a segment sum and a scatter."""

import jax
import jax.numpy as jnp

from _inputs import Step, integers, normal

KIND = "workload"
STEPS = 3

NODES, EDGES, WIDTH = 5_000, 50_000, 16


@jax.jit
def spread(nodes: jax.Array, senders: jax.Array, receivers: jax.Array) -> tuple[jax.Array, ...]:
    messages = nodes[senders]
    totals = jax.ops.segment_sum(messages, receivers, NODES)
    degrees = jnp.ones(NODES).at[receivers].add(1.0)
    return totals / degrees[:, None], nodes.at[receivers].max(messages)


def workload(size: str) -> Step:
    graph = normal(0, NODES, WIDTH), integers(1, NODES, EDGES), integers(2, NODES, EDGES)
    return lambda i: spread(*graph)
