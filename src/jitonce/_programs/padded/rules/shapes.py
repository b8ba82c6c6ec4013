"""Rules for operations that move elements to places which the sizes decide."""

import collections
import math
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jitonce._compat.types import ArrayLike
from jitonce._programs.padded.arrays import (
    Padded,
    RealSize,
    as_index,
    fit,
    masked,
    placed,
    positions,
    shifted,
    varies,
    window,
)
from jitonce._programs.padded.context import PadContext, PadRule
from jitonce._programs.padded.decline import require


class _Axis(NamedTuple):
    size: RealSize
    capacity: int


def reshaped(value: Padded, sizes: Sequence[RealSize], shape: Sequence[int]) -> jax.Array:
    """Reshapes a padded array to the real `sizes`, padded to `shape`.

    It works on runs of old and new axes that hold equally many elements, since most runs then need
    no gather.
    """
    old, new = (
        [axis for axis in map(_Axis, *side) if varies(axis.size) or axis.size != 1]
        for side in ((value.sizes, value.array.shape), (sizes, shape))
    )
    done: list[int] = []
    array, rest = value.array, [axis.capacity for axis in old]
    for before, after in _runs(old, new):
        rest = rest[len(before) :]
        rows = lax.reshape(array, (*done, _capacity(before), *rest))
        array = _regrouped(rows, len(done), before, after)
        done += [axis.capacity for axis in after]
    return lax.reshape(array, shape)


def _capacity(axes: Sequence[_Axis]) -> int:
    return math.prod(axis.capacity for axis in axes)


def _product(axes: Sequence[_Axis]) -> Hashable:
    """A key that is equal only for axes that hold equally many elements in every program."""
    names = collections.Counter(id(axis.size) for axis in axes if varies(axis.size))
    return math.prod(axis.size for axis in axes if not varies(axis.size)), frozenset(names.items())


def _runs(old: list[_Axis], new: list[_Axis]) -> Iterator[tuple[list[_Axis], list[_Axis]]]:
    """Splits the old and the new axes into the shortest runs that hold equally many elements."""
    for i in range(1, len(old)):
        for j in range(1, len(new)):
            if _product(old[:i]) == _product(new[:j]) or _product(old[i:]) == _product(new[j:]):
                yield from _runs(old[:i], new[:j])
                yield from _runs(old[i:], new[j:])
                return
    yield old, new


def _regrouped(rows: jax.Array, axis: int, old: list[_Axis], new: list[_Axis]) -> jax.Array:
    """Moves the elements along `axis` from the flattened layout of `old` to that of `new`."""
    if not any(varies(each.size) for each in (*old[1:], *new[1:])):  # all padding is at the end
        return fit(rows, (*rows.shape[:axis], _capacity(new), *rows.shape[axis + 1 :]))
    places = positions([_capacity(new)], 0)
    flat = _renumbered(places, [each.capacity for each in new], [each.size for each in new])
    sources = _renumbered(flat, [each.size for each in old], [each.capacity for each in old])
    return jnp.take(rows, sources, axis, mode="clip")


def _renumbered(flat: jax.Array, shape: Sequence[RealSize], other: Sequence[RealSize]) -> jax.Array:
    """Flat positions in an array of `shape`, as those of the same indices in one of `other`."""
    result: jax.Array | int = 0
    stride = 1
    for size, other_size in zip(shape[:0:-1], other[:0:-1]):
        flat, index = jnp.divmod(flat, size)
        result, stride = result + index * stride, stride * other_size
    return result + flat * stride


def reshape(ctx: PadContext) -> jax.Array:
    (value,) = ctx.operands
    if (order := ctx.params["dimensions"]) is not None:
        value = Padded(lax.transpose(value.array, order), tuple(value.sizes[i] for i in order))
    return reshaped(value, ctx.sizes[0], ctx.shapes[0])


def static_slice(ctx: PadContext) -> jax.Array:
    sizes, shape = ctx.sizes[0], ctx.shapes[0]
    strides = ctx.params["strides"] or (1,) * len(shape)

    def spans(counts: Sequence[RealSize]) -> list[RealSize]:
        return [n if stride == 1 else (n - 1) * stride + 1 for n, stride in zip(counts, strides)]

    dense = window(ctx.operands[0], ctx.sized["start_indices"], spans(sizes), spans(shape))
    return lax.slice(dense, [0] * len(shape), dense.shape, strides)


def _clamped(
    starts: Sequence[jax.Array], whole: Padded, sizes: Sequence[RealSize]
) -> list[jax.Array]:
    return [jnp.clip(as_index(at), 0, n - m) for at, n, m in zip(starts, whole.sizes, sizes)]


def dynamic_slice(ctx: PadContext) -> jax.Array:
    value, sizes = ctx.operands[0], ctx.sizes[0]
    return window(value, _clamped(ctx.arrays[1:], value, sizes), sizes, ctx.shapes[0])


def dynamic_update_slice(ctx: PadContext) -> jax.Array:
    base, update = ctx.operands[:2]
    return placed(base, update, _clamped(ctx.arrays[2:], base, update.sizes))


def _piece_starts(axis: int, pieces: Sequence[Sequence[RealSize]]) -> Iterator[list[RealSize]]:
    """Where each of the pieces with these sizes begins, if they are joined along `axis`."""
    start = 0
    for sizes in pieces:
        yield [start if at == axis else 0 for at in range(len(sizes))]
        start = start + sizes[axis]


def split(ctx: PadContext) -> list[jax.Array]:
    starts = _piece_starts(ctx.params["axis"], ctx.sizes)
    return [window(ctx.operands[0], *piece) for piece in zip(starts, ctx.sizes, ctx.shapes)]


def concatenate(ctx: PadContext) -> jax.Array:
    axis = ctx.params["dimension"]
    pieces = [piece for piece in ctx.operands if piece.array.size]
    # All up to the first that varies lie where they would without padding.
    count = next((i for i, p in enumerate(pieces, 1) if varies(p.sizes[axis])), len(pieces))
    array = fit(lax.concatenate([piece.array for piece in pieces[:count]], axis), ctx.shapes[0])
    starts = list(_piece_starts(axis, [piece.sizes for piece in pieces]))
    for piece, start in zip(pieces[count:], starts[count:]):
        array = placed(Padded(array, ctx.sizes[0]), piece, start)
    return array


def spaced(array: jax.Array, gaps: Sequence[int], fill: ArrayLike) -> jax.Array:
    """Puts `gaps[axis]` copies of `fill` between neighbours along each axis."""
    config = [(0, 0, gap) for gap in gaps]
    return lax.pad(array, lax.full((), fill, array.dtype), config) if any(gaps) else array


def pad(ctx: PadContext) -> jax.Array:
    value, fill = ctx.operands[0], ctx.arrays[1]
    lows, highs, gaps = zip(*ctx.sized["padding_config"])
    require(not any(map(varies, gaps)))
    exposed = [axis for axis, high in enumerate(highs) if varies(high) or high > 0]
    return shifted(spaced(masked(value, fill, exposed), gaps, fill), lows, ctx.shapes[0], fill)


def reverse(ctx: PadContext) -> jax.Array:
    (value,), shape = ctx.operands, ctx.shapes[0]
    offsets = [
        size - shape[axis] if axis in ctx.params["dimensions"] else 0
        for axis, size in enumerate(value.sizes)
    ]
    return shifted(ctx.bind(value.array), offsets, shape)


def tile(ctx: PadContext) -> jax.Array:
    (value,), array = ctx.operands, ctx.arrays[0]
    for axis, times in enumerate(ctx.sized["reps"]):
        if varies(times) or times != 1:
            sources = positions([ctx.shapes[0][axis]], 0) % value.sizes[axis]
            array = jnp.take(array, sources, axis, mode="clip")
    return array


RULES: dict[str, PadRule] = {
    **dict.fromkeys(("iota", "empty"), lambda ctx: ctx.bind(shape=ctx.shapes[0])),
    "concatenate": concatenate,
    "dynamic_slice": dynamic_slice,
    "dynamic_update_slice": dynamic_update_slice,
    "pad": pad,
    "reshape": reshape,
    "rev": reverse,
    "slice": static_slice,
    "split": split,
    "tile": tile,
}
