"""Traces a program on padded arrays."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from jitonce._compat import jaxprs
from jitonce._programs.padded import rules
from jitonce._programs.padded.arrays import Padded, fit, zeros_of
from jitonce._programs.padded.body import Body, BodyAtom, Equation, VaryingSize
from jitonce._programs.padded.context import Iterations, Operand, PadContext
from jitonce._programs.padded.decline import CannotPad, PadDeclineReason, require

_MAX_ELEMENTS = 2**31  # The rules count them in int32.
_DTYPES = frozenset(
    {"bool", "bfloat16", "float16", "float32", "float64", "complex64", "complex128"}
    | {f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)}
)


def shape_under(capacities: Mapping[int, int], atom: BodyAtom) -> tuple[int, ...]:
    """An atom's shape with each varying size replaced by its capacity."""
    return tuple([capacities[n.group] if isinstance(n, VaryingSize) else n for n in atom.shape])


class PaddedInterpreter:
    """Evaluates a `Body` on padded arrays, with one rule for each equation.

    `sizes` and `capacities` are by group. `constant` gives the array for an atom and the number of
    its datum.
    """

    def __init__(
        self,
        sizes: Mapping[int, jax.Array],
        capacities: Mapping[int, int],
        constant: Callable[[BodyAtom, int], jax.Array],
        platform: str,
    ) -> None:
        self._sizes, self._capacities = sizes, capacities
        self._constant, self._platform = constant, platform

    def run(
        self, body: Body, inputs: Sequence[Operand], iterations: Iterations
    ) -> tuple[list[Padded], Iterations]:
        values = {
            atom.number: self.conform(atom, given) for atom, given in zip(body.inputs, inputs)
        }
        for atom, datum in body.constants:
            constant = Padded(
                self._constant(atom, datum), (), True, is_constant_scalar=not atom.shape
            )
            values[atom.number] = self.conform(atom, constant)
        for equation in body.equations:
            try:
                operands = [values[atom.number] for atom in equation.operands]
                results, iterations = self._apply(equation, operands, iterations)
                for atom, result in zip(equation.results, results, strict=True):
                    values[atom.number] = self.conform(atom, result)
            except CannotPad as error:
                error.site.insert(0, equation.eqn)
                raise
        return [values[atom.number] for atom in body.results], iterations

    def conform(self, atom: BodyAtom, given: Operand) -> Padded:
        """Gives a value the real sizes and the capacities of `atom`."""
        value = given if isinstance(given, Padded) else Padded(given, ())
        if not jaxprs.is_array_aval(atom.aval):
            require(jaxprs.is_token(atom.aval), PadDeclineReason.TYPE)
            return value
        shape, dtype = shape_under(self._capacities, atom), atom.aval.dtype
        require(value.array.dtype == dtype, PadDeclineReason.TYPE)
        if atom.varies():
            require(str(dtype) in _DTYPES or jaxprs.is_key(atom.aval), PadDeclineReason.TYPE)
            require(np.prod(shape, dtype=float) < _MAX_ELEMENTS)
        return value._replace(array=fit(value.array, shape), sizes=self._real(atom.shape))

    def _apply(
        self, equation: Equation, operands: list[Padded], iterations: Iterations
    ) -> tuple[list[Operand], Iterations]:
        eqn, atoms = equation.eqn, equation.results
        sized = {name: self._real(value) for name, value in equation.sized.items()}
        shapes = [shape_under(self._capacities, atom) for atom in atoms]
        if equation.varies and shapes and all(0 in shape for shape in shapes) and not eqn.effects:
            return [
                zeros_of(shape, atom.aval.dtype) for shape, atom in zip(shapes, atoms)
            ], iterations
        sizes = [self._real(atom.shape) for atom in atoms]
        ctx = PadContext(
            equation, operands, sized, sizes, shapes, self._platform, self.run, iterations
        )
        with eqn.ctx.manager:
            results: Any = rules.rule_for(equation)(ctx)
        return list(results) if type(results) in (list, tuple) else [results], ctx.iterations

    def _real(self, size: Any) -> Any:
        """Replaces each symbol, in a size or in nested tuples of them, by its traced real size."""
        if isinstance(size, tuple):
            return tuple([self._real(item) for item in size])
        return self._sizes[size.group] if isinstance(size, VaryingSize) else size
