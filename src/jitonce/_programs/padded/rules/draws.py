"""Random numbers, bit for bit.

The partitionable Threefry hashes each element's flat position, so a longer draw begins with the
shorter. Other generators mix in the length, or the other keys of a batch.
"""

import math
from typing import Any

import jax

from jitonce._compat import jaxprs
from jitonce._programs.padded.arrays import Padded, masked, varies
from jitonce._programs.padded.context import PadContext, PadRule
from jitonce._programs.padded.decline import PadDeclineReason, require
from jitonce._programs.padded.rules.shapes import reshaped


def _require_threefry(step: PadContext, is_longer: bool) -> None:
    slots = *step.equation.operands, *step.equation.results
    generators = {jaxprs.key_impl(slot.aval).name for slot in slots if jaxprs.is_key(slot.aval)}
    require(generators == {"threefry2x32"}, PadDeclineReason.RANDOM)
    is_partitionable = jax.config.jax_threefry_partitionable  # type: ignore[attr-defined]
    require(is_partitionable or not is_longer, PadDeclineReason.RANDOM)


def for_each_key(step: PadContext) -> Any:
    _require_threefry(step, is_longer=False)
    return step.bind(*step.arrays)


def draw(step: PadContext) -> Any:
    (keys,), sizes = step.operands, step.sized["shape"]
    _require_threefry(step, is_longer=any(map(varies, sizes)))
    require(step.params.get("num_streams", 1) == 1)
    shape = step.shapes[0][keys.array.ndim :]
    if not any(map(varies, sizes[1:])):
        return step.bind(keys.array, shape=shape)
    (flat,) = jax.tree.leaves(step.bind(keys.array, shape=(math.prod(shape),)))
    return reshaped(Padded(flat, (*keys.sizes, math.prod(sizes))), step.sizes[0], step.shapes[0])


def gamma(step: PadContext) -> Any:
    """It splits each key among its elements, and then loops until a sample is accepted."""
    keys, concentration = step.operands
    own = concentration.sizes[keys.array.ndim :]
    _require_threefry(step, is_longer=any(map(varies, own)))
    require(not any(map(varies, own[1:])))
    return step.bind(keys.array, masked(concentration, 1))


RULES: dict[str, PadRule] = {
    **dict.fromkeys(("random_seed", "random_fold_in"), for_each_key),
    **dict.fromkeys(("random_bits", "random_split"), draw),
    "random_gamma": gamma,
}
