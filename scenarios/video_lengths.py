"""One jitted model compiles again for each video of another length.

Symptom: inference is slow on every video, although the model was jitted once, outside the loop.

Cause: a program is compiled for exact shapes, and videos differ in frames and in query points.

Fix: pad both to a few bucket sizes, and mask the padded frames. That compiles a few times rather
than never, and the padding is real work: compare the warm steps. `fine_buckets`, `coarse_buckets`
and `one_bucket` trade the one against the other.
"""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

import jitonce

from _shared import Step, cycle
from _shared.tracker import MAX_FRAMES, MAX_QUERIES, make_params, make_video, track

KIND = "shapes"
CAUSE = "shape"
SOURCES = ("https://github.com/jax-ml/jax/issues/2521", "https://github.com/jax-ml/jax/issues/803")
SIZES = ("small", "large")
EXTRA_VARIANTS = ("fine_buckets", "coarse_buckets", "one_bucket")
STEPS = 16

model = jax.jit(track)


def naive(size: str) -> Step:
    params, videos = make_params(size), cycle(lambda seed: make_video(size, seed), STEPS + 1)
    return lambda i: np.asarray(model(params, *videos(i)))


def padded_tracking(size: str, pad: Callable[[np.ndarray, int], Any]) -> Step:
    params, videos = make_params(size), cycle(lambda seed: make_video(size, seed), STEPS + 1)

    def step(i: int) -> np.ndarray:
        frames, queries = videos(i)
        padded_frames, is_real = pad(frames, MAX_FRAMES)
        tracks = model(params, padded_frames, pad(queries, MAX_QUERIES)[0], is_real)
        return np.asarray(tracks)[: len(queries), : len(frames)]

    return step


def manual(size: str) -> Step:
    def pad(x: np.ndarray, most: int) -> Any:
        padded = np.zeros((1 << (len(x) - 1).bit_length(), *x.shape[1:]), x.dtype)
        padded[: len(x)] = x
        return padded, np.arange(len(padded)) < len(x)

    return padded_tracking(size, pad)


def fixed(size: str) -> Step:
    return padded_tracking(size, lambda x, most: jitonce.pad(x, jitonce.bucket(len(x))))


def fine_buckets(size: str) -> Step:
    return padded_tracking(size, lambda x, most: jitonce.pad(x, jitonce.bucket(len(x), growth=1.5)))


def coarse_buckets(size: str) -> Step:
    return padded_tracking(size, lambda x, most: jitonce.pad(x, jitonce.bucket(len(x), growth=4)))


def one_bucket(size: str) -> Step:
    return padded_tracking(size, lambda x, most: jitonce.pad(x, most))
