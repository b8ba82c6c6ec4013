"""A Python loop over layers makes the first step grow with depth.

Symptom: nothing recompiles, but the one compilation takes longer with every layer that is added.

Cause: `jit` unrolls a Python loop, so XLA optimises and compiles each layer separately.

Fix: stack the layers' weights and `lax.scan` over them, which compiles one layer. Compare the first
steps here: the gain is several times larger on JAX 0.4.3 than on recent releases. The later steps
compile nothing either way, and the scan's may well be the slower.
"""

from typing import Any

import jax
import numpy as np

from _shared import Step, stream
from _shared.transformer import Layer, block, make_layer

KIND = "compile cost"
SOURCES = (
    "https://github.com/jax-ml/jax/issues/1897",
    "https://docs.jax.dev/en/latest/debugging/slow_tracing_compilation.html",
)
SIZES = ("small", "large")
STEPS = 5
TOLERANCE = 1e-3

# Size -> (layers, width, tokens)
SHAPES = {"small": (16, 8, 8), "large": (16, 128, 128)}


def naive(size: str) -> Step:
    depth, width, length = SHAPES[size]
    layers, tokens = [make_layer(seed, width) for seed in range(depth)], stream(length, width)

    def forward(layers: list[Layer], x: jax.Array) -> jax.Array:
        for layer in layers:
            x = block(layer, x)
        return x

    saliency = jax.jit(jax.grad(lambda layers, x: forward(layers, x).var(), argnums=1))
    return lambda i: saliency(layers, tokens(i))


def manual(size: str) -> Step:
    depth, width, length = SHAPES[size]
    layers, tokens = [make_layer(seed, width) for seed in range(depth)], stream(length, width)
    stacked = jax.device_put(jax.tree_util.tree_map(lambda *w: np.stack(w), *layers))

    def forward(layers: Any, x: jax.Array) -> jax.Array:
        return jax.lax.scan(lambda x, layer: (block(layer, x), None), x, layers)[0]

    saliency = jax.jit(jax.grad(lambda layers, x: forward(layers, x).var(), argnums=1))
    return lambda i: saliency(stacked, tokens(i))


fixed = manual
