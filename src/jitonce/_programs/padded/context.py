"""What a padding rule is given: one equation, with its padded operands."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import jax

from jitonce._compat.types import ArrayLike
from jitonce._programs.padded.arrays import Padded, RealSize
from jitonce._programs.padded.body import Body, Equation

Iterations = tuple[jax.Array, ...]  # the count so far for each of the program's `while` loops
Operand = Padded | jax.Array
RunBody = Callable[[Body, Sequence[Operand], Iterations], tuple[list[Padded], Iterations]]


@dataclasses.dataclass
class PadContext:
    """The argument of a padding rule: one equation, on padded operands.

    A rule must read sizes from its fields, never from `params`: those hold the sizes of just one of
    the programs that share the executable.
    """

    equation: Equation
    operands: list[Padded]
    sized: dict[str, Any]  # the real values of the parameters that hold sizes
    sizes: list[tuple[RealSize, ...]]  # the real sizes of the results
    shapes: list[tuple[int, ...]]  # their capacities
    platform: str
    run: RunBody  # interprets a nested body
    iterations: Iterations  # A rule for control flow replaces it with the new counts.

    @property
    def params(self) -> dict[str, Any]:
        return self.equation.eqn.params

    @property
    def name(self) -> str:
        return self.equation.eqn.primitive.name

    @property
    def arrays(self) -> list[jax.Array]:
        return [operand.array for operand in self.operands]

    def bodies(self, parameter: str) -> list[Body]:
        return [body for name, body in self.equation.bodies if name == parameter]

    def bind(self, *arrays: ArrayLike, **changed: object) -> Any:
        """Applies the equation's own primitive, with the `changed` parameters replaced."""
        return self.equation.eqn.primitive.bind(*arrays, **{**self.params, **changed})


# A rule gives one result or several. The interpreter fits each to its capacities.
PadRule = Callable[[PadContext], Operand | Sequence[Operand]]
