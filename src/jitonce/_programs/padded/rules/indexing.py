"""Rules for gathers and scatters, whose indices are held to the real bounds."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jitonce._programs.padded.arrays import (
    Padded,
    RealSize,
    as_index,
    masked,
    real_mask,
    same,
    varies,
    with_room,
)
from jitonce._programs.padded.context import PadContext, PadRule
from jitonce._programs.padded.decline import require
from jitonce._programs.padded.rules.reductions import neutral

Mode = lax.GatherScatterMode
_NO_PROMISES = {"indices_are_sorted": False, "unique_indices": False}
_COMBINED_BY = {"add": "sum", "sub": "sum", "mul": "prod", "min": "min", "max": "max"}


def _partial_axes(whole: Padded, window: Sequence[RealSize]) -> list[int]:
    """The axes on which a window's padding lies over real elements."""
    return [a for a, n in enumerate(window) if varies(n) and not same(n, whole.sizes[a])]


def _bounded(
    indices: jax.Array, whole: Padded, window: Sequence[RealSize], axes: Sequence[int], clips: bool
) -> jax.Array:
    """Clips each index beyond the real array, or else makes it -1, which is out of any bounds."""
    indices = as_index(indices)
    if not axes:
        return indices
    last = jnp.stack([jnp.int32(whole.sizes[axis] - window[axis]) for axis in axes])
    return jnp.clip(indices, 0, last) if clips else jnp.where(indices > last, -1, indices)


def _with_room_for_window(
    whole: Padded, window: Sequence[RealSize], shape: Sequence[int], indexed: Sequence[int]
) -> jax.Array:
    """Extends the array so that a window's padding never sticks out of it."""
    moving = set(_partial_axes(whole, window)) & set(indexed)
    least = [n + whole.array.shape[axis] if axis in moving else n for axis, n in enumerate(shape)]
    return with_room(whole.array, least)


def _window(lengths: Sequence[RealSize], rank: int, absent: Sequence[int]) -> list[RealSize]:
    """A length for each axis of the operand, from those of the axes that are not `absent`."""
    rest = iter(lengths)
    return [1 if axis in absent else next(rest) for axis in range(rank)]


def gather(ctx: PadContext) -> jax.Array:
    whole, numbers, mode = ctx.operands[0], ctx.params["dimension_numbers"], ctx.params["mode"]
    require(mode in (Mode.CLIP, Mode.PROMISE_IN_BOUNDS, Mode.FILL_OR_DROP))
    window, indexed = ctx.sized["slice_sizes"], numbers.start_index_map
    require(not varies(ctx.operands[1].sizes[-1]))
    absent = *numbers.collapsed_slice_dims, *numbers.operand_batching_dims
    shape = _window([ctx.shapes[0][axis] for axis in numbers.offset_dims], len(window), absent)
    indices = _bounded(ctx.arrays[1], whole, window, indexed, clips=mode != Mode.FILL_OR_DROP)
    array = _with_room_for_window(whole, window, shape, indexed)
    return ctx.bind(array, indices, slice_sizes=tuple(shape), **_NO_PROMISES)


def scatter(ctx: PadContext) -> jax.Array:
    whole, index_array, updates = ctx.operands
    numbers, mode = ctx.params["dimension_numbers"], ctx.params["mode"]
    require(mode in (Mode.CLIP, Mode.PROMISE_IN_BOUNDS, Mode.FILL_OR_DROP))
    indexed, spread = numbers.scatter_dims_to_operand_dims, numbers.update_window_dims
    absent = *numbers.inserted_window_dims, *numbers.operand_batching_dims
    window = _window([updates.sizes[axis] for axis in spread], whole.array.ndim, absent)
    shape = _window([updates.array.shape[axis] for axis in spread], whole.array.ndim, absent)
    rows = [
        a
        for a in range(index_array.array.ndim - 1)
        if a not in numbers.scatter_indices_batching_dims
    ]
    require(indexed or real_mask(index_array, rows) is None)
    indices = _bounded(index_array.array, whole, window, indexed, clips=mode == Mode.CLIP)
    indices = masked(Padded(indices, index_array.sizes), -1, rows)
    array, new = _with_room_for_window(whole, window, shape, indexed), updates.array
    if partial := _partial_axes(whole, window):
        kept = [axis for axis in range(whole.array.ndim) if axis not in absent]
        axes = [spread[kept.index(axis)] for axis in partial]
        if operation := _COMBINED_BY.get(ctx.name.partition("-")[2]):
            new = masked(updates, neutral(operation, new.dtype), axes)
        else:
            # The padding writes back what was there, which must not undo another window.
            is_alone = np.prod([indices.shape[axis] for axis in rows]) == 1
            require(is_alone or set(partial).isdisjoint(indexed))
            require(ctx.params["update_jaxpr"] is None)
            old = lax.gather(array, indices, _as_gather(numbers), shape, mode=Mode.CLIP)
            new = lax.select(real_mask(updates, axes), new, old)  # type: ignore[arg-type]
    return ctx.bind(array, indices, new, mode=Mode.FILL_OR_DROP, **_NO_PROMISES)


def _as_gather(numbers: lax.ScatterDimensionNumbers) -> lax.GatherDimensionNumbers:
    return lax.GatherDimensionNumbers(*map(tuple, numbers))  # whose fields correspond, in order


RULES: dict[str, PadRule] = {
    "gather": gather,
    "scatter": scatter,
    **{f"scatter-{name}": scatter for name in _COMBINED_BY},
}
