"""Estimates a program's time and memory as functions of its sizes.

They are estimated from the jaxpr and never timed, so that a script makes the same choices, and
gives the same bits, on every run. The rates are those of a CPU core, good to a factor of about
three.
"""

import collections
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from jitonce._programs.padded.body import Body, BodyAtom, Equation, Size, VaryingSize

# In seconds.
_COMPILE, _COMPILE_EQUATION = 2e-2, 2e-3
_CALL, _CALL_ARRAY, _COPY_BYTE = 1e-4, 3e-6, 2.5e-10  # for going through the host
_EQUATION, _ELEMENT, _PRODUCT = 1e-8, 3e-10, 3e-11
_BY_ELEMENT = {
    **dict.fromkeys(("broadcast_in_dim", "iota", "reshape", "squeeze", "convert_element_type"), 0),
    **dict.fromkeys(("random_bits", "random_split", "top_k", "fft"), 3e-9),
    "sort": 6e-8,
    "random_gamma": 3e-7,
}
_MASKING_SHARE = 0.1  # the work that masking adds, as a share of the rest
_MATRICES = ("cholesky", "lu", "qr", "geqrf", "householder_product", "ormqr", "triangular_solve")

ByGroup = Mapping[int, int] | Sequence[int]  # a size for each group of the `SizePattern`


class _CostTerm(NamedTuple):
    """The varying quantities that one term of the estimated time is proportional to."""

    axes: tuple[int, ...]  # the groups that are padded
    lengths: tuple[int, ...] = ()  # the groups of the enclosing scans' lengths, never padded
    loop: int | None = None  # the innermost `while` around it


class CostModel:
    """The estimated compile time, run time and memory of one program."""

    def __init__(self, body: Body) -> None:
        equations = [equation for part in body.each() for equation in part.equations]
        self.loops = sum(equation.loop is not None for equation in equations)
        self.equations = len(equations)
        self.compile = _COMPILE + _COMPILE_EQUATION * len(equations)
        self._call = _CALL + _CALL_ARRAY * (len(body.inputs) + len(body.results))
        self._work: dict[_CostTerm, float] = collections.defaultdict(float)
        self._add(body, 1, _CostTerm(()))
        self._copies = [_bytes(s) for s in (*body.inputs, *body.results) if s.varies()]
        self._arrays: dict[tuple[int, ...], float] = collections.defaultdict(float)
        for atom in (*body.inputs, *[atom for e in equations for atom in e.results]):
            if atom.varies():
                size, axes = _bytes(atom)
                self._arrays[axes] += size

    def seconds(self, real: ByGroup, capacities: ByGroup, iterations: Sequence[float]) -> float:
        """The time of one call. `iterations` has the total count for each `while` loop."""
        return sum(
            rate
            * _product(term.axes, capacities)
            * _product(term.lengths, real)
            * (1 if term.loop is None else iterations[term.loop])
            for term, rate in self._work.items()
        )

    def copying(self, capacities: ByGroup) -> float:
        """The seconds that it takes to pad the inputs and cut the results on the host."""
        return _COPY_BYTE * sum(size * _product(axes, capacities) for size, axes in self._copies)

    def overhead(self, real: ByGroup, capacities: ByGroup, iterations: Sequence[float]) -> float:
        """How much longer a padded call takes than one of a program for the real sizes."""
        padded = (1 + _MASKING_SHARE) * self.seconds(real, capacities, iterations)
        return self._call + self.copying(capacities) + padded - self.seconds(real, real, iterations)

    def arrays(self, capacities: ByGroup) -> list[float]:
        """The total bytes of the varying arrays, for each set of axes that they grow with."""
        return [size * _product(axes, capacities) for axes, size in self._arrays.items()]

    def _add(self, body: Body, times: int, around: _CostTerm) -> None:
        for equation in body.equations:
            for rate, shape in _work(equation):
                fixed, axes = _split_shape(shape)
                self._work[around._replace(axes=axes)] += times * rate * fixed
            fixed, lengths = _split_shape([equation.sized.get("length", 1)])
            nested = around._replace(lengths=around.lengths + lengths)
            for _, inner in equation.bodies:
                if equation.loop is None:
                    self._add(inner, times * fixed, nested)
                else:
                    self._add(inner, 1, _CostTerm((), loop=equation.loop))


def _work(equation: Equation) -> Iterator[tuple[float, Sequence[Size]]]:
    """The costs of an equation: rates in seconds, each with the sizes that it is multiplied by."""
    name, params = equation.eqn.primitive.name, equation.eqn.params
    operands, results = equation.operands, equation.results
    yield _EQUATION, ()
    if not results or any(parameter for parameter, _ in equation.bodies):
        return
    touched = max([*operands, *results], key=lambda atom: getattr(atom.aval, "size", 0)).shape
    if name in ("slice", "dynamic_slice", "gather"):
        touched = results[0].shape
    elif name == "dynamic_update_slice" or name.startswith("scatter"):
        touched = operands[1 if name == "dynamic_update_slice" else 2].shape
    yield _BY_ELEMENT.get(name, _ELEMENT), touched
    if name == "dot_general":
        contracted = [operands[0].shape[axis] for axis in params["dimension_numbers"][0][0]]
        yield _PRODUCT, (*results[0].shape, *contracted)
    elif name == "conv_general_dilated":
        summed = [operands[1].shape[axis] for axis in params["dimension_numbers"].rhs_spec[1:]]
        yield _PRODUCT, (*results[0].shape, *summed)
    elif name in _MATRICES:
        yield _PRODUCT, (*results[0].shape, operands[0].shape[-1])


def _split_shape(shape: Sequence[Size]) -> tuple[int, tuple[int, ...]]:
    """The product of the fixed sizes, and the groups of the others."""
    groups = sorted(size.group for size in shape if isinstance(size, VaryingSize))
    return math.prod(size for size in shape if isinstance(size, int)), tuple(groups)


def _bytes(atom: BodyAtom) -> tuple[float, tuple[int, ...]]:
    """The bytes of an atom's fixed sizes, and the groups of the sizes that multiply them."""
    fixed, axes = _split_shape(atom.shape)
    return fixed * atom.aval.dtype.itemsize, axes


def _product(groups: Sequence[int], values: ByGroup) -> int:
    return math.prod([values[group] for group in groups])
