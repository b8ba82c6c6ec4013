"""A model that follows query points through a video, and videos for it."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from _shared import host_normal, normal

MAX_FRAMES, MAX_QUERIES = 48, 24
# Size -> (patches in a frame, features, rounds of refinement)
SHAPES = {"small": (16, 8, 1), "large": (256, 64, 20)}


def make_params(size: str) -> dict[str, Any]:
    patches, width, rounds = SHAPES[size]
    return {
        "encode": normal(0, width, width, scale=width**-0.5),
        "positions": normal(1, patches, 2),
        "refine": [normal(2 + i, 2, width, width, scale=0.5 * width**-0.5) for i in range(rounds)],
    }


def make_video(size: str, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Patch features for 9 to 48 frames, and the features of 5 to 24 query points."""
    patches, width, _ = SHAPES[size]
    rng = np.random.default_rng(seed)
    frames, queries = rng.integers(9, MAX_FRAMES + 1), rng.integers(5, MAX_QUERIES + 1)
    return host_normal(seed, frames, patches, width), host_normal(seed + 1, queries, width)


def track(params: Any, frames: Any, queries: Any, is_real: Any = None) -> jax.Array:
    """Where each query is in each frame. Queries do not interact, but frames do: hence the mask."""
    features = jnp.tanh(frames @ params["encode"])
    state = jnp.broadcast_to(queries[:, None], (len(queries), len(frames), queries.shape[1]))
    scale = queries.shape[1] ** -0.5

    def locate(state: jax.Array) -> jax.Array:
        return jax.nn.softmax(scale * jnp.einsum("qtd,tpd->qtp", state, features))

    for to_key, to_update in params["refine"]:
        seen = jnp.einsum("qtp,tpd->qtd", locate(state), features)
        scores = scale * jnp.einsum("qtd,qsd->qts", state @ to_key, seen)
        if is_real is not None:
            scores = jnp.where(is_real, scores, -jnp.inf)
        state = state + jnp.tanh(jax.nn.softmax(scores) @ seen @ to_update)
    return locate(state) @ params["positions"]
