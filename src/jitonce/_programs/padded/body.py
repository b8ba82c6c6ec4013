"""A jaxpr restated with a symbol in place of each size that varies."""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from jitonce._compat import core, jaxprs
from jitonce._compat.types import Atom, ClosedJaxpr, Jaxpr, JaxprEqn, Var
from jitonce._programs.outline import CAPTURED, Outline
from jitonce._programs.padded.pattern import SizePattern
from jitonce._programs.padded.sizes import flattened, shape_of


@dataclasses.dataclass(frozen=True)
class VaryingSize:
    """The symbol for a size that varies: the number of its group in the `SizePattern`."""

    group: int


Size = int | VaryingSize


class BodyAtom(NamedTuple):
    """A variable or a literal, whose shape may hold varying sizes."""

    number: int  # within its jaxpr
    aval: Any
    shape: tuple[Size, ...]

    def varies(self) -> bool:
        return VaryingSize in map(type, self.shape)


class Equation(NamedTuple):
    """An equation of a `Body`, with symbols for the varying sizes in its types and parameters."""

    eqn: JaxprEqn
    operands: list[BodyAtom]
    results: list[BodyAtom]
    sized: dict[str, Any]  # the parameters that hold sizes, as nested tuples
    bodies: list[tuple[str | None, "Body"]]  # each with its parameter, as in an outline
    loop: int | None  # its number among the program's `while` loops
    varies: bool  # whether a size varies in its own types or parameters, not counting its bodies


class Body(NamedTuple):
    """A jaxpr whose types and parameters have symbols for the sizes that vary."""

    constants: list[tuple[BodyAtom, int]]  # each with its number among the program's data
    inputs: list[BodyAtom]
    equations: list[Equation]
    results: list[BodyAtom]
    varies: bool  # whether any size or datum varies, at any depth

    def each(self) -> Iterator["Body"]:
        """This body, and all that are nested in it."""
        yield self
        for equation in self.equations:
            for _, body in equation.bodies:
                yield from body.each()


def body_of(jaxpr: Jaxpr | ClosedJaxpr, outline: Outline, pattern: SizePattern) -> Body:
    return _BodyBuilder(pattern).body(jaxpr, outline)


class _BodyBuilder:
    """Builds a `Body`. It meets sizes in the order of `sizes_of`, and data in that of `data_of`."""

    def __init__(self, pattern: SizePattern) -> None:
        fixed = pattern.samples[0].tolist()
        symbols = [
            VaryingSize(g) if varies else fixed[g] for g, varies in enumerate(pattern.varies)
        ]
        self._sizes = (symbols[group] for group in pattern.groups.tolist())
        self._data, self._loops = enumerate(pattern.data), itertools.count()
        self._varying = 0  # how many of the sizes and data met so far vary

    def body(self, closed: Jaxpr | ClosedJaxpr, outline: Outline) -> Body:
        jaxpr, earlier = jaxprs.opened(closed), self._varying
        new_atoms = iter(
            [BodyAtom(i, a, self._with_symbols(shape_of(a))) for i, a in enumerate(outline.types)]
        )
        sized: list[dict[str, Any]] = [{} for _ in outline.eqns]
        for at, name, value in outline.sized:
            sized[at][name] = self._with_symbols(value)
        data = {constant.place: self._next_datum() for constant in outline.constants}
        bodies: list[list[tuple[str | None, Body]]] = [[] for _ in outline.eqns]
        for inner in outline.inner:
            bodies[inner.equation].append((inner.parameter, self.body(inner.jaxpr, inner.outline)))
        known: dict[int, BodyAtom] = {}

        def bind(variables: Sequence[Var]) -> list[BodyAtom]:
            known.update({id(variable): next(new_atoms) for variable in variables})
            return [known[id(variable)] for variable in variables]

        def use(at: int, atoms: Sequence[Atom]) -> list[BodyAtom]:
            found = [next(new_atoms) if type(a) is core.Literal else known[id(a)] for a in atoms]
            literals = [i for i, atom in enumerate(atoms) if type(atom) is core.Literal]
            constants.extend((found[i], data[at, i]) for i in literals)
            return found

        constants = [(atom, data[CAPTURED, i]) for i, atom in enumerate(bind(jaxpr.constvars))]
        inputs, equations = bind(jaxpr.invars), []
        for at, eqn in enumerate(outline.eqns):
            operands, results = use(at, eqn.invars), bind(eqn.outvars)
            loop = next(self._loops) if eqn.primitive.name == "while" else None
            varies = any(map(BodyAtom.varies, (*operands, *results)))
            varies = varies or VaryingSize in map(type, flattened([*sized[at].values()]))
            equations.append(Equation(eqn, operands, results, sized[at], bodies[at], loop, varies))
        results = use(len(equations), jaxpr.outvars)
        return Body(constants, inputs, equations, results, self._varying > earlier)

    def _with_symbols(self, value: Any) -> Any:
        """Replaces the sizes in a type or a parameter by the next ones of the pattern."""
        if jaxprs.is_array_aval(value):
            value = value.shape
        if isinstance(value, (tuple, list)):
            return tuple([self._with_symbols(item) for item in value])
        size = next(self._sizes)
        self._varying += type(size) is VaryingSize
        return size

    def _next_datum(self) -> int:
        number, entry = next(self._data)
        self._varying += isinstance(entry, int)
        return number
