"""A message-passing network for graph regression, and batches of graphs for it."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from _shared import host_normal, normal

GRAPHS = 8
# Size -> (padded nodes, padded edges, features, rounds of message passing)
SHAPES = {"small": (64, 256, 8, 2), "large": (1024, 4096, 64, 16)}


class Batch(NamedTuple):
    nodes: np.ndarray  # padded
    edges: np.ndarray  # padded
    links: np.ndarray  # (real edges, 2): the sender and the receiver of each
    graph_of: np.ndarray  # (real nodes,)
    targets: np.ndarray


def make_params(size: str) -> dict[str, Any]:
    *_, width, rounds = SHAPES[size]
    layers = [normal(i, 2, width, width, scale=0.5 * width**-0.5) for i in range(rounds)]
    return {"layers": layers, "readout": normal(99, width, scale=0.1)}


def make_batch(size: str, seed: int) -> Batch:
    max_nodes, max_edges, width, _ = SHAPES[size]
    rng = np.random.default_rng(seed)
    nodes = rng.integers(max_nodes * 5 // 8, max_nodes)
    edges = rng.integers(max_edges * 5 // 8, max_edges)
    return Batch(
        nodes=host_normal(seed, max_nodes, width) * (np.arange(max_nodes) < nodes)[:, None],
        edges=host_normal(seed + 1, max_edges, width) * (np.arange(max_edges) < edges)[:, None],
        links=rng.integers(0, nodes, (edges, 2), np.int32),
        graph_of=np.sort(rng.integers(0, GRAPHS, nodes, np.int32)),
        targets=host_normal(seed + 2, GRAPHS),
    )


def loss(params: dict[str, Any], batch: Batch) -> jax.Array:
    """`segment_sum` drops every entry whose index is -1, so that is the value to pad with."""
    h, (senders, receivers) = batch.nodes, batch.links.T
    for to_message, to_node in params["layers"]:
        messages = jnp.tanh((h[senders] + batch.edges[: len(senders)]) @ to_message)
        h = h + 0.25 * jnp.tanh(jax.ops.segment_sum(messages, receivers, len(h)) @ to_node)
    pooled = jax.ops.segment_sum(h[: len(batch.graph_of)], batch.graph_of, GRAPHS)
    return jnp.mean((pooled @ params["readout"] - batch.targets) ** 2)
