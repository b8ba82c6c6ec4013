"""Traces a program on padded arrays."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from jitonce._compat import jaxprs
from jitonce._programs.padded import rules
from jitonce._programs.padded.arrays import Padded, blank, fit
from jitonce._programs.padded.body import Body, BodyAtom, Equation, VaryingSize
from jitonce._programs.padded.context import Operand, PadContext, Turns
from jitonce._programs.padded.decline import NoRule, PadDeclineReason, require

_MAX_ELEMENTS = 2**31  # The rules count them in int32.
_DTYPES = frozenset(
    {"bool", "bfloat16", "float16", "float32", "float64", "complex64", "complex128"}
    | {f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)}
)


def shape_under(capacities: Mapping[int, int], slot: BodyAtom) -> tuple[int, ...]:
    return tuple([capacities[n.group] if isinstance(n, VaryingSize) else n for n in slot.shape])


class PaddedInterpreter:
    """`sizes` and `capacities` are by group. `constant` gives a datum as the array of a slot."""

    def __init__(
        self,
        sizes: Mapping[int, jax.Array],
        capacities: Mapping[int, int],
        constant: Callable[[BodyAtom, int], Any],
        platform: str,
    ) -> None:
        self._sizes, self._capacities = sizes, capacities
        self._constant, self._platform = constant, platform

    def run(
        self, body: Body, inputs: Sequence[Operand], turns: Turns
    ) -> tuple[list[Padded], Turns]:
        values = {slot.number: self.value(slot, given) for slot, given in zip(body.inputs, inputs)}
        for slot, datum in body.constants:
            constant = Padded(self._constant(slot, datum), (), True, is_number=not slot.shape)
            values[slot.number] = self.value(slot, constant)
        for equation in body.equations:
            try:
                operands = [values[slot.number] for slot in equation.operands]
                results, turns = self._apply(equation, operands, turns)
                for slot, result in zip(equation.results, results, strict=True):
                    values[slot.number] = self.value(slot, result)
            except NoRule as error:
                error.site.insert(0, equation.eqn)
                raise
        return [values[slot.number] for slot in body.results], turns

    def value(self, slot: BodyAtom, given: Operand) -> Padded:
        """`given` under the sizes and capacities of `slot`."""
        value = given if isinstance(given, Padded) else Padded(given, ())
        if not jaxprs.is_array_aval(slot.aval):
            require(jaxprs.is_token(slot.aval), PadDeclineReason.TYPE)
            return value
        shape, dtype = shape_under(self._capacities, slot), slot.aval.dtype
        require(value.array.dtype == dtype, PadDeclineReason.TYPE)
        if slot.varies():
            require(str(dtype) in _DTYPES or jaxprs.is_key(slot.aval), PadDeclineReason.TYPE)
            require(np.prod(shape, dtype=float) < _MAX_ELEMENTS)
        return value._replace(array=fit(value.array, shape), sizes=self._real(slot.shape))

    def _apply(
        self, equation: Equation, operands: list[Padded], turns: Turns
    ) -> tuple[list[Operand], Turns]:
        eqn, slots = equation.eqn, equation.results
        sized = {name: self._real(value) for name, value in equation.sized.items()}
        shapes = [shape_under(self._capacities, slot) for slot in slots]
        if equation.varies and shapes and all(0 in shape for shape in shapes) and not eqn.effects:
            return [blank(shape, slot.aval.dtype) for shape, slot in zip(shapes, slots)], turns
        sizes = [self._real(slot.shape) for slot in slots]
        step = PadContext(equation, operands, sized, sizes, shapes, self._platform, self.run, turns)
        with eqn.ctx.manager:
            results = rules.rule_for(equation)(step)
        return list(results) if type(results) in (list, tuple) else [results], step.turns

    def _real(self, size: Any) -> Any:
        if isinstance(size, tuple):
            return tuple([self._real(item) for item in size])
        return self._sizes[size.group] if isinstance(size, VaryingSize) else size
