"""`bucket` and `pad`: turning many shapes into few."""

import functools
import math
import operator
from typing import Any, TypeVar

import jax
import numpy as np

from jitonce._compat import core
from jitonce._compat.types import PyTree

T = TypeVar("T")


def bucket(n: Any, *, growth: float = 2.0, minimum: int = 1, axis: int = 0) -> int:
    """Rounds a length up to one of few sizes.

    The sizes start at `minimum`, and each is the largest that keeps `size < growth * n` for every
    `n` above the one before. So less than `1 - 1 / growth` of a batch longer than `minimum` is
    padding.

    - `n`: a length, or a pytree of arrays that stands for theirs.
    - `growth`: above 1. The greater it is, the fewer the compiles and the more the padding.
    - `minimum`: the smallest size.
    - `axis`: that of the length, if `n` is a pytree.

    Returns the size.

    >>> [jitonce.bucket(n) for n in (3, 8, 9)], jitonce.bucket(9, growth=1.25)
    ([4, 8, 16], 10)
    """
    if not 1 < growth < math.inf:
        raise ValueError(f"growth must be a finite number greater than 1, but is {growth!r}")
    if (size := _integer(minimum, "minimum")) < 1:
        raise ValueError(f"minimum must be at least 1, but is {minimum!r}")
    is_number = isinstance(n, (int, float, np.number)) or getattr(n, "shape", None) == ()
    length = _integer(n, "n") if is_number else _length(n, axis)
    if length < 0:
        raise ValueError(f"a length cannot be negative, but n is {length}")
    return _first_size_from(length, float(growth), size)


@functools.lru_cache(maxsize=4096)
def _first_size_from(length: int, growth: float, size: int) -> int:
    while size < length:
        grown = int(size * growth)
        size = grown if grown > size else size + 1
    return size


def pad(tree: T, size: int, axis: int = 0, *, value: Any = 0) -> tuple[T, np.ndarray]:
    """Pads every array in a pytree at its end, on the host, so that nothing is compiled.

    - `tree`: an array, or a pytree of arrays of one length. Scalars and other leaves pass through.
    - `size`: the new length, often from `bucket`.
    - `axis`: the axis to pad.
    - `value`: what to fill with. For sorted values, such as times, give the last of them.

    Returns the pytree, now of NumPy arrays, and a mask of shape `(size,)` that is true for the
    real entries.

    >>> jitonce.pad(np.array([7, 8]), 4)
    (array([7, 8, 0, 0]), array([ True,  True, False, False]))
    """
    size, length = _integer(size, "size"), _length(tree, axis)
    if size < length:
        raise ValueError(
            f"cannot pad to {size}: axis {axis} already has length {length}. "
            f"jitonce.bucket({length}) gives a size that fits."
        )

    def pad_leaf(leaf: object) -> Any:
        if not _has_axes(leaf):
            return leaf
        if hasattr(leaf, "_mask"):
            raise TypeError(
                "cannot pad a masked array, since its mask would be lost. Pad "
                "`(array.filled(0), ~np.ma.getmaskarray(array))`, and use both."
            )
        array = np.asarray(leaf)
        shape = list(array.shape)
        shape[axis] = size
        padded = np.full(shape, value, array.dtype)
        padded[tuple(map(slice, array.shape))] = array
        return padded

    mask = np.zeros(size, bool)
    mask[:length] = True
    is_leaf = type(tree) is np.ndarray
    return pad_leaf(tree) if is_leaf else jax.tree_util.tree_map(pad_leaf, tree), mask


def _integer(number: Any, name: str) -> int:
    try:
        return operator.index(number)
    except TypeError:
        raise TypeError(f"{name} must be an integer, but is {number!r}") from None


def _has_axes(leaf: object) -> bool:
    return bool(getattr(leaf, "shape", ()))


def _length(tree: PyTree, axis: int) -> int:
    if type(tree) is np.ndarray and -tree.ndim <= axis < tree.ndim:
        return tree.shape[axis]
    lengths = set()
    for leaf in filter(_has_axes, jax.tree_util.tree_leaves(tree)):
        if isinstance(leaf, core.Tracer):
            raise TypeError("pad before calling the jitted function: inside, its shape is set")
        if not -leaf.ndim <= axis < leaf.ndim:
            raise ValueError(f"an array of shape {leaf.shape} has no axis {axis}")
        lengths.add(leaf.shape[axis])
    if not lengths:
        raise ValueError("found no array with an axis to pad (a list of numbers is not an array)")
    if len(lengths) > 1:
        raise ValueError(
            f"the arrays differ in length along axis {axis}: {sorted(lengths)}. "
            "One mask cannot serve them: pad each on its own."
        )
    return lengths.pop()
