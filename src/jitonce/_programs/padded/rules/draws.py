"""Rules for random numbers, which give the same bits as plain JAX.

The partitionable Threefry hashes each element's flat position, so a longer draw begins with the
shorter. Other generators mix in the length, or the other keys of a batch.
"""

import math

import jax

from jitonce._compat import jaxprs
from jitonce._programs.padded.arrays import Padded, masked, varies
from jitonce._programs.padded.context import PadContext, PadRule
from jitonce._programs.padded.decline import PadDeclineReason, require
from jitonce._programs.padded.rules.shapes import reshaped


def _require_threefry(ctx: PadContext, is_longer: bool) -> None:
    """Declines other generators. If padding makes the draw longer, it must be partitionable too."""
    atoms = *ctx.equation.operands, *ctx.equation.results
    generators = {jaxprs.key_impl(atom.aval).name for atom in atoms if jaxprs.is_key(atom.aval)}
    require(generators == {"threefry2x32"}, PadDeclineReason.RANDOM)
    is_partitionable = jax.config.jax_threefry_partitionable  # type: ignore[attr-defined]
    require(is_partitionable or not is_longer, PadDeclineReason.RANDOM)


def for_each_key(ctx: PadContext) -> jax.Array:
    _require_threefry(ctx, is_longer=False)
    return ctx.bind(*ctx.arrays)


def draw(ctx: PadContext) -> jax.Array:
    (keys,), sizes = ctx.operands, ctx.sized["shape"]
    _require_threefry(ctx, is_longer=any(map(varies, sizes)))
    require(ctx.params.get("num_streams", 1) == 1)
    shape = ctx.shapes[0][keys.array.ndim :]
    if not any(map(varies, sizes[1:])):
        return ctx.bind(keys.array, shape=shape)
    (flat,) = jax.tree.leaves(ctx.bind(keys.array, shape=(math.prod(shape),)))
    return reshaped(Padded(flat, (*keys.sizes, math.prod(sizes))), ctx.sizes[0], ctx.shapes[0])


def gamma(ctx: PadContext) -> jax.Array:
    """Pads with 1: it splits each key among its elements, and loops until each is accepted."""
    keys, concentration = ctx.operands
    own = concentration.sizes[keys.array.ndim :]
    _require_threefry(ctx, is_longer=any(map(varies, own)))
    require(not any(map(varies, own[1:])))
    return ctx.bind(keys.array, masked(concentration, 1))


RULES: dict[str, PadRule] = {
    **dict.fromkeys(("random_seed", "random_fold_in"), for_each_key),
    **dict.fromkeys(("random_bits", "random_split"), draw),
    "random_gamma": gamma,
}
