"""What a rule is given."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import jax

from jitonce._programs.padded.arrays import Padded, Real
from jitonce._programs.padded.body import Body, Equation

Turns = tuple[jax.Array, ...]  # how many each of the program's `while` loops has made so far
Operand = Padded | jax.Array
Run = Callable[[Body, Sequence[Operand], Turns], tuple[list[Padded], Turns]]


@dataclasses.dataclass
class PadContext:
    """One equation, on padded operands.

    A rule must read sizes from here alone: those in `params` are of one program among many.
    """

    equation: Equation
    operands: list[Padded]
    sized: dict[str, Any]  # the real values of the parameters that hold sizes
    sizes: list[tuple[Real, ...]]  # of the results
    shapes: list[tuple[int, ...]]  # their capacities
    platform: str
    run: Run
    turns: Turns  # which a rule for control flow replaces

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

    def bind(self, *arrays: Any, **changed: Any) -> Any:
        """Applies the equation's own primitive."""
        return self.equation.eqn.primitive.bind(*arrays, **{**self.params, **changed})


# Gives a result or a list of them. The interpreter fits each to its capacities.
PadRule = Callable[[PadContext], Any]
