"""A new `jax.vjp` pullback recompiles the jitted function that it is handed to.

Symptom: a jitted backward pass compiles after every forward pass.

Cause: a pullback is a pytree whose leaves are the residuals, but its metadata holds a function and
a jaxpr that are new each time and compare by identity.

Fix: put each pullback's residuals into the first one's structure, which is right only while they
all come from one computation, or use `jitonce.jit`, which compares their jaxprs. If the forward
pass is yours to change, jit it too (`jitted_forward`): that needs no library and is much faster
than either, since it also spares the eager `jax.vjp`.
"""

from collections.abc import Callable
from typing import Any

import jax

import jitonce

from _shared import Step, cycle, normal
from _shared.regression import Params, make_params, predict

KIND = "function identity"
CAUSE = "static_identity"
SOURCES = ("https://github.com/jax-ml/jax/issues/282", "https://github.com/jax-ml/jax/issues/14743")
EXTRA_VARIANTS = ("jitted_forward",)


def forward(params: Params, x: jax.Array) -> Callable[..., Any]:
    return jax.vjp(predict, params, x)[1]


def backward(pullback: Callable[..., Any], cotangents: jax.Array) -> Any:
    return jax.vmap(pullback)(cotangents)


def sensitivities(forward: Callable[..., Any], backward: Callable[..., Any]) -> Step:
    params, x, cotangents = cycle(make_params), normal(0, 4, 8), normal(1, 3, 4)
    return lambda i: backward(forward(params(i), x), cotangents)


def naive(size: str) -> Step:
    return sensitivities(forward, jax.jit(backward))


def manual(size: str) -> Step:
    jitted, first = jax.jit(backward), None

    def backward_like_the_first(pullback: Callable[..., Any], cotangents: jax.Array) -> Any:
        nonlocal first
        residuals, structure = jax.tree_util.tree_flatten(pullback)
        if first is None:
            first = structure
        return jitted(first.unflatten(residuals), cotangents)

    return sensitivities(forward, backward_like_the_first)


def fixed(size: str) -> Step:
    return sensitivities(forward, jitonce.jit(backward))


def jitted_forward(size: str) -> Step:
    return sensitivities(jax.jit(forward), jax.jit(backward))
