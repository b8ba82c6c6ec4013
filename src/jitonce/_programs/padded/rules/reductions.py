"""Rules for operations along an axis, whose padding is given a value that changes nothing."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jitonce._compat.types import ArrayLike
from jitonce._programs.padded.arrays import Padded, extreme, masked, varies, with_room
from jitonce._programs.padded.context import PadContext, PadRule
from jitonce._programs.padded.decline import PadDeclineReason, require


def neutral(operation: str, dtype: np.dtype) -> ArrayLike:
    """The value that leaves any other as it is, under "sum", "max" and so on."""
    if operation in ("sum", "or", "xor"):
        return 0
    if operation == "and":
        return ~np.zeros((), dtype)
    # Complex numbers have no least one, and a product with 1 turns their infinities into NaN.
    require(not jnp.issubdtype(dtype, np.complexfloating), PadDeclineReason.TYPE)
    return 1 if operation == "prod" else extreme(dtype, is_top=operation == "min")


def reduction(operation: str) -> PadRule:
    def rule(ctx: PadContext) -> jax.Array:
        (value,), params = ctx.operands, ctx.params
        axes = [params["axis"]] if "axis" in params else params.get("axes", range(value.array.ndim))
        if not any(varies(value.sizes[axis]) for axis in axes):
            return ctx.bind(value.array)
        return ctx.bind(masked(value, neutral(operation, value.array.dtype), axes))

    return rule


def product(ctx: PadContext) -> jax.Array:
    """Masks both operands, since 0 times NaN is NaN."""
    contracted = ctx.params["dimension_numbers"][0]
    return ctx.bind(*[masked(x, 0, axes) for x, axes in zip(ctx.operands, contracted)])


def _last(dtype: np.dtype) -> ArrayLike:
    """The value that a sort puts after all others."""
    if jnp.issubdtype(dtype, np.complexfloating):
        return complex(np.nan, np.nan)
    return np.nan if jnp.issubdtype(dtype, np.floating) else extreme(dtype, is_top=True)


def sort(ctx: PadContext) -> list[jax.Array]:
    axis, count = ctx.params["dimension"], ctx.params["num_keys"]
    if not varies(ctx.operands[0].sizes[axis]):
        return ctx.bind(*ctx.arrays)
    # Where an unstable sort leaves ties depends on the length.
    require(ctx.params["is_stable"] or count == len(ctx.operands))
    keys = [masked(key, _last(key.array.dtype), [axis]) for key in ctx.operands[:count]]
    return ctx.bind(*keys, *ctx.arrays[count:], is_stable=True)


def top_k(ctx: PadContext) -> list[jax.Array]:
    """Pads with the lowest value. Ties go to the lower index, so padding loses them."""
    (value,), shape = ctx.operands, ctx.shapes[0]
    axis, dtype = ctx.params.get("axis", -1) % len(shape), value.array.dtype
    require(ctx.params.get("is_stable", True))

    def best(keys: jax.Array) -> list[jax.Array]:
        lowest = neutral("max", keys.dtype)
        keys = masked(Padded(with_room(keys, shape), value.sizes), lowest, [axis])
        return ctx.bind(keys, k=shape[axis])

    def best_by_bits(array: jax.Array) -> list[jax.Array]:
        bits = lax.bitcast_convert_type(array, np.dtype(f"int{8 * dtype.itemsize}"))
        _, indices = best(jnp.where(bits < 0, bits ^ np.iinfo(bits.dtype).max, bits))
        return [jnp.take_along_axis(array, indices, axis, mode="clip"), indices]

    if not (varies(value.sizes[axis]) and jnp.issubdtype(dtype, np.floating)):
        return best(value.array)
    # A NaN with a minus sign ranks below the padding's minus infinity.
    return lax.cond(jnp.isnan(masked(value, 0)).any(), best_by_bits, best, value.array)


RULES: dict[str, PadRule] = {
    **{f"reduce_{name}": reduction(name) for name in ("sum", "prod", "max", "min")},
    **{f"reduce_{name}": reduction(name) for name in ("and", "or", "xor")},
    **{f"cum{name}": reduction(name) for name in ("sum", "prod", "max", "min")},
    **{f"arg{name}": reduction(name) for name in ("max", "min")},
    "cumlogsumexp": reduction("max"),
    # Equinox's
    **{"unvmap_all": reduction("and"), "unvmap_any": reduction("or")},
    "unvmap_max": reduction("max"),
    "dot_general": product,
    "sort": sort,
    "top_k": top_k,
}
