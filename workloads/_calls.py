"""Shared by the dispatch workloads. Each step is one cached call, and the variants are peers."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax

import jitonce

from _inputs import Step, normal


def add(x: jax.Array, y: jax.Array) -> jax.Array:
    return x + y


@jax.jit
def apply(function: Callable[..., Any], x: jax.Array) -> Any:
    return function(x)


def calling(function: Callable[..., Any], *arguments: Any) -> Step:
    return lambda i: function(*arguments)


def first(tree: list[jax.Array], x: jax.Array) -> jax.Array:
    return tree[0] + x


def with_leaves(count: int) -> tuple[Callable[[str], Step], ...]:
    """The variants of a call that takes a list of arrays: jitonce's, and its three peers'."""

    def inputs() -> tuple[list[jax.Array], jax.Array]:
        return [normal(seed, 4) for seed in range(count)], normal(count, 4)

    def tree_partial(size: str) -> Step:
        tree, x = inputs()
        return lambda i: apply(jax.tree_util.Partial(first, tree), x)

    return (
        lambda size: calling(jitonce.jit(first), *inputs()),
        lambda size: calling(jax.jit(first), *inputs()),
        tree_partial,
        lambda size: calling(eqx.filter_jit(first), *inputs()),
    )
