"""A jaxpr with a name in place of each size that varies."""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from jitonce._compat import core, jaxprs
from jitonce._programs.outline import CAPTURED, Outline
from jitonce._programs.padded.pattern import SizePattern
from jitonce._programs.padded.sizes import shape_of


@dataclasses.dataclass(frozen=True)
class VaryingSize:
    group: int


Size = int | VaryingSize


class BodyAtom(NamedTuple):
    """A variable or a literal."""

    number: int  # within its jaxpr
    aval: Any
    shape: tuple[Size, ...]

    def varies(self) -> bool:
        return VaryingSize in map(type, self.shape)


class Equation(NamedTuple):
    eqn: Any
    operands: list[BodyAtom]
    results: list[BodyAtom]
    sized: dict[str, Any]  # the parameters that hold sizes, as nested tuples
    bodies: list[tuple[str | None, "Body"]]  # each with its parameter, as in an outline
    loop: int | None  # its number among the program's `while` loops
    varies: bool  # in a size of its own


class Body(NamedTuple):
    constants: list[tuple[BodyAtom, int]]  # each with its number among the program's data
    inputs: list[BodyAtom]
    equations: list[Equation]
    results: list[BodyAtom]
    varies: bool  # in any size or datum, at any depth

    def each(self) -> Iterator["Body"]:
        yield self
        for equation in self.equations:
            for _, body in equation.bodies:
                yield from body.each()


def body_of(jaxpr: Any, outline: Outline, pattern: SizePattern) -> Body:
    return _Builder(pattern).body(jaxpr, outline)


class _Builder:
    """Takes the sizes in the order of `sizes_of`, and the data in that of `data_of`."""

    def __init__(self, pattern: SizePattern) -> None:
        fixed = pattern.samples[0].tolist()
        names = [VaryingSize(g) if varies else fixed[g] for g, varies in enumerate(pattern.varies)]
        self._sizes = (names[group] for group in pattern.groups.tolist())
        self._data, self._loops = enumerate(pattern.data), itertools.count()
        self._varying = 0  # how many of the sizes and data so far

    def body(self, closed: Any, outline: Outline) -> Body:
        jaxpr, earlier = jaxprs.opened(closed), self._varying
        slots = iter(
            [BodyAtom(i, a, self._named(shape_of(a))) for i, a in enumerate(outline.types)]
        )
        sized: list[dict[str, Any]] = [{} for _ in outline.eqns]
        for at, name, value in outline.sized:
            sized[at][name] = self._named(value)
        data = {constant.place: self._datum() for constant in outline.constants}
        bodies: list[list[tuple[str | None, Body]]] = [[] for _ in outline.eqns]
        for inner in outline.inner:
            bodies[inner.equation].append((inner.parameter, self.body(inner.jaxpr, inner.outline)))
        known: dict[int, BodyAtom] = {}

        def bind(variables: Sequence[Any]) -> list[BodyAtom]:
            known.update({id(variable): next(slots) for variable in variables})
            return [known[id(variable)] for variable in variables]

        def use(at: int, atoms: Sequence[Any]) -> list[BodyAtom]:
            found = [next(slots) if type(a) is core.Literal else known[id(a)] for a in atoms]
            literals = [i for i, atom in enumerate(atoms) if type(atom) is core.Literal]
            constants.extend((found[i], data[at, i]) for i in literals)
            return found

        constants = [(slot, data[CAPTURED, i]) for i, slot in enumerate(bind(jaxpr.constvars))]
        inputs, equations = bind(jaxpr.invars), []
        for at, eqn in enumerate(outline.eqns):
            operands, results = use(at, eqn.invars), bind(eqn.outvars)
            loop = next(self._loops) if eqn.primitive.name == "while" else None
            varies = any(map(BodyAtom.varies, (*operands, *results))) or _varies(
                [*sized[at].values()]
            )
            equations.append(Equation(eqn, operands, results, sized[at], bodies[at], loop, varies))
        results = use(len(equations), jaxpr.outvars)
        return Body(constants, inputs, equations, results, self._varying > earlier)

    def _named(self, value: Any) -> Any:
        if jaxprs.is_array_aval(value):
            value = value.shape
        if isinstance(value, (tuple, list)):
            return tuple([self._named(item) for item in value])
        size = next(self._sizes)
        self._varying += type(size) is VaryingSize
        return size

    def _datum(self) -> int:
        number, entry = next(self._data)
        self._varying += isinstance(entry, int)
        return number


def _varies(value: Any) -> bool:
    return (
        any(map(_varies, value)) if isinstance(value, (tuple, list)) else type(value) is VaryingSize
    )
